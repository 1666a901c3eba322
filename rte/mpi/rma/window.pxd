from libc.stdint cimport int64_t

from rte.mpi.binding.core.comm_state cimport BaseCommState
from rte.mpi.binding.core.handle cimport Handle
from rte.mpi.binding.engine cimport Span
from rte.mpi.binding.requests.operation cimport Operation
from rte.mpi.rma.orders cimport Guard, Order, Server, Update


cdef enum:
    EVERY_RANK = -1

cdef struct Target:         # a rank's part of the window
    int64_t size
    int64_t unit
    Guard guard             # empty unless the rank is a neighbour
    char* base              # here if it is mapped, and otherwise in its own process
    bint mapped
    bint open               # we are in an epoch that lets us access it
    bint locked             # that epoch is of Lock or Lock_all
    bint must_unlock        # false if MODE_NOCHECK spared us the lock
    bint unconfirmed        # no answer will vouch for its latest order
    bint has_operations     # it has had one as an order since they were last completed


cdef class BaseWinState:
    cdef readonly BaseCommState comm_state
    cdef readonly Handle comm
    cdef Target* targets
    cdef Server server
    cdef bint dynamic
    cdef bint open_to_all   # in an epoch of Fence
    cdef dict pending       # by rank, the transmissions that may be under way
    cdef unsigned orders_sent
    cdef int64_t refuser
    cdef bint has_lost_operations  # to a rank's failure, since that was last reported
    cdef int locks          # how many ranks are `locked`
    cdef dict asked         # by rank, the locks whose wait was interrupted
    cdef list started       # the targets, between Start and Complete
    cdef list posted        # the origins' notices, between Post and Wait
    cdef dict on_devices    # by address, the regions of our part that a GPU has
    cdef object __weakref__

    cdef int wait_for_devices(self) except -1
    cdef Operation signal(self, int rank, int tag)
    cdef Operation expect(self, int rank, int tag)
    cdef Operation lock(self, int rank, bint exclusive)
    cdef int unlock(self, int rank) except -1
    cdef Operation announce_completion(self, int rank)
    cdef int settle(self, int rank, bint remotely, str call) except -1
    cdef list outstanding(self, int rank, bint remotely)
    cdef list prune(self, list operations)
    cdef int check_refusals(self) except -1

    cdef Operation put(self, int rank, Order* order, Span target, Span source, object owner)
    cdef Operation get(self, int rank, Order* order, Span target, Span sink, object owner)
    cdef Operation update(self, int rank, Order* order, Span target, Update* change, object owner)
    cdef bint is_in_reach(self, int rank, Order* order, Span* target) except -1
    cdef bint copy_directly(
        self, int rank, Order* order, Span target, Span own, bint writing
    ) except -1
    cdef Operation send(self, int rank, Order* order, Span target, Span operand, object owner)
    cdef Operation transmit(self, int rank, int source, int tag, Span span, object owner)
    cdef Operation await_answer(self, int rank, Order* order, Span sink, object owner)
    cdef Operation track(self, int rank, Operation operation)
    cdef int number(self, Order* order) noexcept


cdef int wait_for(list operations, str call) except -1
