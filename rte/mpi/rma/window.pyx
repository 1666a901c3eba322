"""A window as one rank sees it, and the three ways to another rank's part of it.

Memory that the window allocated is mapped by the whole host. A neighbour's own memory is copied by
the kernel, if the target is contiguous and not a GPU's, which the kernel refuses. All else goes as
an order.
"""

import os

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.errno cimport errno
from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memcpy
from posix.mman cimport (
    MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap,
)

from rte.mpi.binding cimport engine
from rte.mpi.binding.core cimport progress
from rte.mpi.binding.core.comm_state cimport state_of
from rte.mpi.binding.core.endpoint cimport plugins
from rte.mpi.binding.engine cimport (
    PARTITION_LANE, Frame, Peer, allocate, full_fence, pack, plain,
)
from rte.mpi.binding.pickling.payload cimport payload_at
from rte.mpi.binding.requests.operation cimport Batch
from rte.mpi.binding.requests.p2p_request cimport (
    RECEIVE_BUFFER, STANDARD, PointToPointRequest, begin_private,
)
from rte.mpi.rma cimport orders
from rte.mpi.rma.orders cimport (
    EFFECT_SWAP_IF_EQUAL, FIRST_FREE_TAG, MOST_ATTACHED, NOBODY, ORDER_COMPLETE, ORDER_FLUSH,
    ORDER_LOCK_EXCLUSIVE, ORDER_LOCK_SHARED, ORDER_SOURCE, ORDER_UNLOCK, TAG_COMPLETED, TAG_GRANTED,
    TAG_ORDER, Extent, new_order,
)

from rte.mpi.base.constants import ERR_RMA_ATTACH, ERR_RMA_RANGE
from rte.mpi.binding.buffers.region import expose

cdef enum:
    ENCLOSED = 8192         # up to here an operand travels inside its order
    BRIEF = 64 * 1024       # up to here a copy keeps the GIL
    PRUNE_EVERY = 256
    TAGS = 1 << 29

cdef Span NOTHING = plain(NULL, 0)


cdef class Mapping:
    """Mapping(descriptor, size). Unlike ``mmap.mmap`` it closes the descriptor, and keeps no copy.

    With a descriptor of -1, the memory is this process's alone.
    """

    cdef void* address
    cdef size_t size

    def __init__(self, int descriptor, size_t size):
        cdef int flags = MAP_SHARED if descriptor >= 0 else MAP_PRIVATE | MAP_ANONYMOUS
        cdef void* address = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, descriptor, 0)
        cdef int failure = errno
        if descriptor >= 0:
            os.close(descriptor)
        if address == MAP_FAILED:
            raise OSError(failure, os.strerror(failure))
        self.address, self.size = address, size

    def __dealloc__(self):
        munmap(self.address, self.size)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.address, self.size, False, flags)


def size_of_rma_lock(int ranks, bint dynamic):
    return orders.guard_size(ranks, dynamic)


cdef class BaseWinState:
    """BaseWinState(comm, dynamic). Describe each rank's part with `place`, then `serve`.

    A subclass provides ``fail``, and in a simulation ``before_lock`` and ``before_unlock``. The
    communicator is the window's own. Callers of the cdef methods hold its critical section.
    """

    def __init__(self, Handle comm, bint dynamic):
        cdef BaseCommState comm_state = state_of(comm)
        self.comm_state, self.dynamic, self.pending, self.refuser = comm_state, dynamic, {}, NOBODY
        self.comm, self.asked, self.on_devices = comm, {}, {}
        self.targets = <Target*>PyMem_Calloc(comm_state.size, sizeof(Target))
        self.server.refused = <uint8_t*>PyMem_Calloc(comm_state.size, 1)
        if self.targets == NULL or self.server.refused == NULL:
            raise MemoryError

    def __dealloc__(self):
        PyMem_Free(self.targets)
        PyMem_Free(self.server.refused)

    def place(self, int rank, int64_t size, int64_t unit, size_t base, bint mapped, size_t guard):
        """`guard` is the address of a neighbour's, and otherwise 0."""
        cdef Target* target = &self.targets[rank]
        target.size, target.unit, target.base, target.mapped = size, unit, <char*>base, mapped
        if guard:
            target.guard = orders.guard_at(<char*>guard, self.comm_state.size, self.dynamic)

    def serve(self):
        """Carry out orders until `close`, even after the interpreter has shut down."""
        cdef Server* server = &self.server
        server.rank, server.comm = self.comm_state.rank, self.comm_state.communicator
        server.context = self.comm_state.context + PARTITION_LANE
        server.guard, server.base = self.targets[server.rank].guard, self.targets[server.rank].base
        Py_INCREF(self)
        orders.rma_serve(server)

    def close(self):
        """Every rank's orders must have been carried out."""
        orders.rma_stop(&self.server)
        self.on_devices.clear()
        Py_DECREF(self)

    def note_memory(self, memory):
        """It is about to be in our part of the window."""
        if (region := expose(memory, "B", True)).on_device:
            self.on_devices[region.address] = region
            self.server.has_device_memory = True

    def attach(self, int64_t start, int64_t size):
        with cython.critical_section(self):
            has_room = orders.guard_attach(&self.server.guard, Extent(start, start + size))
        if not has_room:
            raise self.fail(ERR_RMA_ATTACH, f"a rank can attach at most {MOST_ATTACHED} buffers")

    @cython.critical_section
    def detach(self, int64_t start):
        orders.guard_detach(&self.server.guard, start)
        self.on_devices.pop(start, None)

    # Synchronisation

    cdef int wait_for_devices(self) except -1:
        """Before others may use our part, the program's kernels on it must end."""
        if self.server.has_device_memory:
            for region in list(self.on_devices.values()):
                region.wait_until_ready()
        return 0

    cdef Operation signal(self, int rank, int tag):
        return self.transmit(rank, self.comm_state.rank, tag, NOTHING, None)

    cdef Operation expect(self, int rank, int tag):
        return begin_private(self.comm_state, RECEIVE_BUFFER, rank, rank, tag, NOTHING, None)

    cdef Operation lock(self, int rank, bint exclusive):
        """Ask for a rank's lock. Return what to wait for, or None if we have it."""
        cdef Guard* guard = &self.targets[rank].guard
        cdef Order order
        if guard.state == NULL:
            order = new_order(ORDER_LOCK_EXCLUSIVE if exclusive else ORDER_LOCK_SHARED)
            self.send(rank, &order, NOTHING, NOTHING, None)
        elif orders.guard_lock_or_queue(guard, self.comm_state.rank, exclusive):
            return None
        return self.expect(rank, TAG_GRANTED)

    cdef int unlock(self, int rank) except -1:
        cdef Guard* guard = &self.targets[rank].guard
        cdef Order order
        if guard.state == NULL:
            order = new_order(ORDER_UNLOCK)
            self.send(rank, &order, NOTHING, NOTHING, None)
            self.targets[rank].unconfirmed = True
            return 0
        orders.rma_unlock(&self.server, guard, rank)
        return progress.serve()

    cdef Operation announce_completion(self, int rank):
        """The rank gets a TAG_COMPLETED once our operations have taken effect there."""
        cdef Order order = new_order(ORDER_COMPLETE)
        if self.targets[rank].unconfirmed:
            return self.send(rank, &order, NOTHING, NOTHING, None)
        return self.signal(rank, TAG_COMPLETED)

    cdef int settle(self, int rank, bint remotely, str call) except -1:
        """Wait for our operations on a rank, or on EVERY_RANK. `check_refusals` should follow."""
        full_fence()
        if self.pending and (operations := self.outstanding(rank, remotely)):
            finish_unless_lost(operations, call)
            self.outstanding(rank, False)  # forgets them
        return 0

    cdef list outstanding(self, int rank, bint remotely):
        cdef Order order
        cdef list operations = []
        cdef PointToPointRequest operation
        cdef int each
        for each in list(self.pending) if rank == EVERY_RANK else (rank,) * (rank in self.pending):
            if remotely:
                self.targets[each].has_operations = False
            if remotely and self.targets[each].unconfirmed:
                order = new_order(ORDER_FLUSH)
                order.wants_receipt = True
                self.send(each, &order, NOTHING, NOTHING, None)
            for operation in self.prune(self.pending.get(each, [])):
                if remotely or operation.data is not self:  # a receipt comes into our own memory
                    operations.append(operation)
            if not self.pending.get(each) and not self.targets[each].unconfirmed:
                self.pending.pop(each, None)
        return operations

    cdef list prune(self, list operations):
        cdef PointToPointRequest operation
        cdef list left = []
        for operation in operations:
            if operation.is_done():
                self.has_lost_operations |= engine.is_broken_off(operation.transfer.fault)
            else:
                left.append(operation)
        operations[:] = left
        return operations

    cdef int check_refusals(self) except -1:
        cdef int64_t rank
        if self.has_lost_operations:
            self.has_lost_operations = False
            raise self.comm_state.failure(engine.FAULT_PROC_FAILED)
        rank, self.refuser = self.refuser, NOBODY
        if rank != NOBODY:
            raise self.fail(ERR_RMA_RANGE, f"an operation reached for memory {not_attached(rank)}")
        return 0

    # Operations. `target` is a span at an offset from the rank's base, and `owner` keeps our side's
    # memory alive. Each returns what to wait for until that memory is free again, or None.

    cdef Operation put(self, int rank, Order* order, Span target, Span source, object owner):
        if self.copy_directly(rank, order, target, source, True):
            return None
        return self.send(rank, order, target, source, owner)

    cdef Operation get(self, int rank, Order* order, Span target, Span sink, object owner):
        if self.copy_directly(rank, order, target, sink, False):
            return None
        order.fetches = True
        answer = self.await_answer(rank, order, sink, owner)
        self.send(rank, order, target, NOTHING, None)
        return answer

    cdef Operation update(self, int rank, Order* order, Span target, Update* change, object owner):
        cdef Target* part = &self.targets[rank]
        cdef Peer* peer = NULL if part.mapped else self.comm_state.peer(rank)
        cdef Span there = target
        cdef bint done = False
        # Updates keep their sequence, so none may overtake an order.
        if not (self.pending and rank in self.pending) and self.is_in_reach(rank, order, &there):
            if target.size <= BRIEF:
                done = orders.guard_update(&part.guard, peer, &there, change)
            else:
                with nogil:
                    done = orders.guard_update(&part.guard, peer, &there, change)
        if done:
            return None
        order.effect, order.fetches = change.effect, change.before != NULL
        answer = self.await_answer(rank, order, change.before[0], owner) if order.fetches else None
        cdef int operands = (change.operand != NULL) + (change.effect == EFFECT_SWAP_IF_EQUAL)
        sent = self.send(rank, order, target, plain(change.operand, operands * target.size), owner)
        return answer or sent

    cdef bint is_in_reach(self, int rank, Order* order, Span* target) except -1:
        """If we need no help with it, make `target` absolute."""
        cdef Target* part = &self.targets[rank]
        if part.guard.state == NULL:
            return False
        if self.server.has_device_memory and rank == self.server.rank:
            self.wait_for_devices()
            return False
        if self.dynamic and not orders.guard_is_attached(
            &part.guard, order.touched, target.shape != NULL
        ):
            raise self.fail(
                ERR_RMA_RANGE,
                f"addresses {order.touched.start:#x} to {order.touched.end:#x} are memory "
                + not_attached(rank),
            )
        target.base = part.base + <int64_t>target.base
        return part.mapped or (
            target.shape == NULL and orders.rma_can_access(self.comm_state.peer(rank))
        )

    cdef bint copy_directly(
        self, int rank, Order* order, Span target, Span own, bint writing
    ) except -1:
        if not self.is_in_reach(rank, order, &target):
            return False
        cdef Peer* peer = NULL if self.targets[rank].mapped else self.comm_state.peer(rank)
        cdef bint copied
        if target.size <= BRIEF:
            return orders.rma_copy(peer, &target, &own, writing)
        with nogil:
            copied = orders.rma_copy(peer, &target, &own, writing)
        return copied

    cdef Operation send(self, int rank, Order* order, Span target, Span operand, object owner):
        cdef Target* part = &self.targets[rank]
        if target.size and not part.has_operations:
            # Many operations are the only one before a flush, which then needs no order of its own.
            part.has_operations = True
            order.wants_receipt = not order.fetches and self.started is None
        if order.wants_receipt:
            self.await_answer(rank, order, plain(&self.refuser, sizeof(self.refuser)), self)
        # An answer vouches for all before it, but only a receipt tells of refusals. Other threads
        # may come in between, so the flag is cleared before the order leaves, and set after it.
        cdef bint vouches = order.wants_receipt or (order.fetches and not self.dynamic)
        if vouches:
            part.unconfirmed = False
        order.offset, order.size = <int64_t>target.base, target.size
        order.operand_size = operand.size
        order.shapes_size = orders.rma_write_shapes(target.shape, NULL) if target.shape else 0
        order.origin, order.enclosed = self.comm_state.rank, operand.size <= ENCLOSED
        self.number(order)
        cdef int64_t head = sizeof(Order) + order.shapes_size
        cdef Span message = plain(NULL, head + order.enclosed * operand.size)
        message.base = <char*>allocate(message.size)
        memcpy(message.base, order, sizeof(Order))
        if target.shape != NULL:
            orders.rma_write_shapes(target.shape, message.base + sizeof(Order))
        pack(&operand, 0, message.base + head, message.size - head)
        self.transmit(rank, ORDER_SOURCE, TAG_ORDER, message, payload_at(message, message.base, 0))
        sent = None
        if not order.enclosed:
            sent = self.transmit(rank, order.origin, order.tag, operand, owner)
        if target.size and not vouches:
            part.unconfirmed = True
        return self.track(rank, sent)

    cdef Operation transmit(self, int rank, int source, int tag, Span span, object owner):
        """None means that it has gone already."""
        cdef Frame frame = engine.envelope(source, tag, self.server.context)
        cdef uint32_t serial
        if plugins.tools == NULL and span.size <= ENCLOSED and engine.send_at_once(
            self.comm_state.peer(rank), &frame, &span, &serial
        ):
            return None
        return begin_private(self.comm_state, STANDARD, rank, source, tag, span, owner)

    cdef Operation await_answer(self, int rank, Order* order, Span sink, object owner):
        cdef int tag = self.number(order) + 1
        answer = begin_private(self.comm_state, RECEIVE_BUFFER, rank, rank, tag, sink, owner)
        return self.track(rank, answer)

    cdef Operation track(self, int rank, Operation operation):
        cdef list operations = self.pending.setdefault(rank, [])
        if operation is not None:
            operations.append(operation)
            if len(operations) % PRUNE_EVERY == 0:
                self.prune(operations)
        return operation

    cdef int number(self, Order* order) noexcept:
        if not order.tag:
            self.orders_sent += 1
            order.tag = FIRST_FREE_TAG + 2 * (self.orders_sent % TAGS)
        return order.tag


cdef int wait_for(list operations, str call) except -1:
    """An interruption must not cancel them: the other side goes on regardless."""
    if operations:
        await_all(operations, call).finish()
    return 0


cdef Operation await_all(list operations, str call):
    cdef Operation whole = operations[0] if len(operations) == 1 else Batch(operations)
    whole.wait_until_done(call)
    return whole


cdef int finish_unless_lost(list operations, str call) except -1:
    """`check_refusals` reports those, once the caller has given up its locks."""
    cdef PointToPointRequest operation
    await_all(operations, call)
    for operation in operations:
        if not engine.is_broken_off(operation.transfer.fault):
            operation.finish()
    return 0


cdef str not_attached(int rank):
    return f"that rank {rank} has not attached to the window"
