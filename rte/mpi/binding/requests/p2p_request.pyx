"""One send or receive, from its arguments to its result."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memset

from rte.mpi.binding cimport engine, recovery
from rte.mpi.binding.buffers.region cimport Region, parse
from rte.mpi.binding.core cimport progress
from rte.mpi.binding.core.endpoint cimport plugins
from rte.mpi.binding.engine cimport (
    ANY_SOURCE, ANY_TAG, FAULT_NO_MEMORY, FAULT_REVOKED, FAULT_TRUNCATED, LANES, OBJECT_LANE,
    PARTITION_LANE, PROC_NULL, USER_LANE, Fault, is_broken_off, load_acquire, part,
)
from rte.mpi.binding.pickling.payload cimport Payload, copy_of, payload_at

from rte.mpi.base.constants import (
    ERR_NO_MEM, ERR_PROC_FAILED, ERR_PROC_FAILED_PENDING, ERR_RANK, ERR_REVOKED, ERR_TAG,
    ERR_TRUNCATE,
)
from rte.mpi.binding.core import process

cdef extern from "Python.h":
    ctypedef struct PyFrameObject
    PyFrameObject* PyEval_GetFrame()
    object PyFrame_GetCode "(PyObject*)PyFrame_GetCode" (PyFrameObject* frame)
    int PyFrame_GetLasti(PyFrameObject* frame)

cdef dict examined = {}  # call sites, each with its code, so that no other gets the address
cdef int wildcards_to_examine = 100  # only the first few, to keep ANY_SOURCE fast
cdef list buffered = []  # copies that Bsend has under way
cdef Py_ssize_t next_sweep = 0
cdef object buffered_lock = object()


@cython.final
@cython.no_gc
cdef class PointToPointRequest(Operation):
    def __dealloc__(self):
        if self.transfer.block != NULL:
            engine.give_back_block(self.transfer.block, self.transfer.data.size)

    cpdef start(self):
        if self.persistent and self.span.memory != NULL:  # any other waited as its buffer was read
            self.data.wait_until_ready()
        self.reset()
        if self.no_peer or self.mode == BUFFERED:
            if recovery.tolerates_failures:
                self.transfer.fault = recovery.fault_ahead(&self.envelope, self.peer)
            if not (self.no_peer or self.transfer.fault):
                send_copy(self)
            self.transfer.done = 1
        elif self.mode >= RECEIVE_OBJECT or self.span.size > engine.EAGER_LIMIT:
            with nogil:
                self.post(NULL)
        else:
            self.post(NULL)
        if plugins.tools != NULL:
            plugins.tools.started(self)
        if load_acquire(&engine.needs_caller):
            try:
                progress.serve()
            except BaseException:
                self.withdraw()
                raise

    cdef int start_matched(self, Transfer* message) except -1:
        self.reset()
        with nogil:
            self.post(message)
        return plugins.tools.started(self) if plugins.tools != NULL else 0

    cdef void reset(self) noexcept:
        if self.done != NULL:
            memset(&self.transfer, 0, sizeof(Transfer))
        self.transfer.frame, self.transfer.peer = self.envelope, self.peer
        self.transfer.data = self.span
        self.transfer.allocates = self.mode >= RECEIVE_OBJECT
        self.done, self.active, self.was_interrupted = &self.transfer.done, True, False
        self.can_give_back = (
            self.mode >= RECEIVE_BUFFER and self.envelope.context % LANES == USER_LANE
            and not self.no_peer and plugins.simulator == NULL
        )

    cdef void post(self, Transfer* message) noexcept nogil:
        if message != NULL:
            engine.receive_taken(&self.transfer, message)
        elif self.mode >= RECEIVE_BUFFER:
            engine.receive(&self.transfer)
        else:
            engine.send(&self.transfer, self.mode >= SYNCHRONOUS)

    cdef int proceed_in_background(self) except -1:
        if not load_acquire(&self.transfer.done):
            engine.progress_in_background(self.span.size)
        return 0

    cpdef bint is_done(self) except -1:
        if self.done == NULL or load_acquire(self.done):
            self.is_held_up = False
            return True
        cdef bint is_held_up = (
            recovery.tolerates_failures and self.peer == NULL and recovery.is_held_up(&self.transfer)
        )
        self.is_held_up = is_held_up  # in one store, since the thread of `await` asks too
        return is_held_up

    cdef int wait_until_done(self, str call) except -1:
        if self.done == NULL or (recovery.tolerates_failures and self.peer == NULL):
            return self.wait_for_events(call)
        return progress.wait(self.done, 0, self, call)

    cdef void give_up(self) noexcept:
        recovery.give_up_receive(&self.transfer)

    cdef object held_up_error(self):
        detail = f"{self.comm_state.describe_failures()}; call Ack_failed to go on waiting"
        return self.comm_state.fail(ERR_PROC_FAILED_PENDING, detail)

    cpdef report(self, Status status):
        cdef Transfer* transfer = &self.transfer
        if self.no_peer:
            status.fill(PROC_NULL, ANY_TAG, 0)
        elif self.mode < RECEIVE_BUFFER or transfer.cancelled:
            status.fill(ANY_SOURCE, ANY_TAG, 0)
        else:
            status.fill(transfer.frame.source, transfer.frame.tag, transfer.data.size)
        if transfer.cancelled:
            status.cancelled = True
        if is_broken_off(transfer.fault):
            status.count = 0
            status.error = ERR_REVOKED if transfer.fault == FAULT_REVOKED else ERR_PROC_FAILED
        elif transfer.fault or self.has_overflowed():
            status.error = ERR_NO_MEM if transfer.fault == FAULT_NO_MEMORY else ERR_TRUNCATE

    cdef bint has_overflowed(self) noexcept:
        """An object's pickle was wanted only in the buffer, and does not fit there."""
        return self.is_unread and self.data is not None and self.transfer.block != NULL

    cpdef forgo_result(self):
        self.is_unread = self.mode == RECEIVE_OBJECT

    cpdef object finish(self):
        """If it leaves `was_interrupted` set, it can be called again."""
        cdef Transfer* transfer = &self.transfer
        cdef bint has_failed = transfer.fault or self.has_overflowed()
        self.was_interrupted = False
        if self.origin != NULL and self.payload is None and not is_broken_off(transfer.fault):
            plugins.tools.finished(self)
        # A bare signal, from Send, has no object.
        if (self.mode == RECEIVE_OBJECT and transfer.data.size
                and not (has_failed or self.is_unread or transfer.cancelled)):
            return self.load()
        self.can_give_back = False
        if not self.persistent:
            self.data = None
        if has_failed:
            if is_broken_off(transfer.fault):
                raise self.comm_state.failure(transfer.fault)
            what = (
                f"a message of {transfer.frame.length} bytes from rank {transfer.frame.source} "
                f"with tag {transfer.frame.tag}"
            )
            if transfer.fault == FAULT_NO_MEMORY:
                raise self.comm_state.fail(ERR_NO_MEM, f"no memory for {what}")
            raise self.comm_state.fail(
                ERR_TRUNCATE, f"{what} came to a buffer of {self.span.size or transfer.data.size}"
            )
        if self.mode == RECEIVE_PAYLOAD and not (self.no_peer or transfer.cancelled):
            return take_payload(transfer)

    cdef object load(self):
        cdef bint is_loaded = False
        if self.payload is None:
            self.payload = take_payload(&self.transfer)
            self.payload.source = self.data
        try:
            obj = self.payload.load()
            is_loaded = True
            if self.can_give_back:
                PyErr_CheckSignals()
        except BaseException as error:  # a pickle that cannot be loaded is used up, as in mpi4py
            self.can_give_back &= is_loaded or is_from_signal_handler(error)
            self.was_interrupted = self.can_give_back
            raise
        return obj

    cpdef withdraw(self):
        if not self.can_give_back:
            self.cancel()
            if self.transfer.sends:
                with nogil:
                    engine.copy_send(&self.transfer)
            return
        if self.payload is not None:
            self.payload.undo_moves()
        self.can_give_back = False
        with nogil:
            engine.withdraw_receive(&self.transfer)
        self.payload = None

    cdef void stop_borrowing(self) noexcept:
        """An object collective has been interrupted, and its arrays are the caller's."""
        if type(self.data) is Payload and self.span.shape != NULL:
            with nogil:
                engine.copy_send(&self.transfer)

    cpdef cancel(self):
        if self.done != NULL and not load_acquire(self.done):
            engine.cancel(&self.transfer)

    def waits(self):
        if self.done != NULL and self.is_done():
            return []
        send = "unbuffered send" if self.mode == UNBUFFERED else "send"
        return [(
            "recv" if self.mode >= RECEIVE_BUFFER else send,
            process.if_met(self.peer.number) if self.peer != NULL else None,
            self.envelope.tag if self.envelope.context % LANES == USER_LANE else None,
            self.span.size,
        )]


cdef Payload take_payload(Transfer* transfer):
    """Arrays must not share a buffer that the program gave."""
    cdef void* memory = transfer.block
    transfer.block = NULL
    return payload_at(transfer.data, memory, transfer.frame.flags if memory != NULL else 0)


cdef bint is_from_signal_handler(object error) except -1:
    """A handler is the one function that is given its caller's frame."""
    trace = error.__traceback__
    while trace is not None:
        caller = trace.tb_frame.f_back
        for value in list(trace.tb_frame.f_locals.values()) if caller is not None else ():
            if value is caller or (type(value) is tuple and value and value[-1] is caller):
                return True
        trace = trace.tb_next
    return isinstance(error, KeyboardInterrupt)


cdef PointToPointRequest make(
    BaseCommState comm_state, Mode mode, int peer, int source, int tag, int lane
):
    cdef PointToPointRequest made = PointToPointRequest.__new__(PointToPointRequest)
    made.comm_state, made.mode, made.no_peer = comm_state, mode, peer == PROC_NULL
    made.envelope = engine.envelope(source, tag, comm_state.context + lane)
    if peer >= 0:
        made.peer = comm_state.peer(peer)
    return made


cdef inline object as_source(object data):
    return data if type(data) is Payload or type(data) is Region else parse(data, False, 1)


cdef Span span_of(object data) noexcept:
    return (<Region>data).span if type(data) is Region else (<Payload>data).span


cdef uint8_t arrays_in(object data) noexcept:
    return (<Payload>data).arrays if type(data) is Payload else 0


cdef PointToPointRequest carrying(PointToPointRequest made, object data):
    made.data, made.span, made.envelope.flags = data, span_of(data), arrays_in(data)
    return made


cdef int examine_caller(int source) except -1:
    """Warn if the source was written as a number, since ANY_SOURCE and PROC_NULL have swapped."""
    global wildcards_to_examine
    cdef PyFrameObject* caller = PyEval_GetFrame()
    if caller == NULL:
        return 0
    code = PyFrame_GetCode(caller)
    if source == ANY_SOURCE:
        wildcards_to_examine -= 1
        if source not in code.co_consts:
            return 0
    site = <size_t><void*>code, PyFrame_GetLasti(caller)
    if site not in examined:
        from rte.mpi.base import old_literals

        if old_literals.check_source(<object>caller, source):
            examined[site] = code
    return 0


cdef int check(BaseCommState comm_state, int peer, int tag, bint receiving) except -1:
    if not (0 <= peer < comm_state.remote_size or peer == PROC_NULL
            or (receiving and peer == ANY_SOURCE)):
        raise comm_state.fail(
            ERR_RANK,
            f"{'source' if receiving else 'dest'} is {peer}, and the communicator has ranks "
            f"0 to {comm_state.remote_size - 1}"
            + (". PROC_NULL was -2 and is now -1: write MPI.PROC_NULL" if peer == -2 else ""),
        )
    if receiving and (peer == PROC_NULL or (peer == ANY_SOURCE and wildcards_to_examine > 0)):
        examine_caller(peer)
    if tag < 0 and not (receiving and tag == ANY_TAG):
        raise comm_state.fail(ERR_TAG, f"tag is {tag}, and must not be negative")
    return 0


cdef PointToPointRequest new_send(
    BaseCommState comm_state, object data, int dest, int tag, Mode mode
):
    """`data` is a Payload or a buffer argument."""
    check(comm_state, dest, tag, False)
    cdef PointToPointRequest made = make(comm_state, mode, dest, comm_state.rank, tag, USER_LANE)
    if dest == PROC_NULL:
        return made
    return carrying(made, as_source(data))


cdef PointToPointRequest new_receive(
    BaseCommState comm_state, object buf, int source, int tag, Mode mode
):
    check(comm_state, source, tag, True)
    cdef PointToPointRequest made = make(comm_state, mode, source, source, tag, USER_LANE)
    if source == PROC_NULL or (mode != RECEIVE_BUFFER and buf is None):
        return made
    return carrying(made, buf if type(buf) is Region else parse(buf, True, 1))


cdef PointToPointRequest begin_send(
    BaseCommState comm_state, object data, int dest, int tag, Mode mode
):
    """Start a send. None means that it is already done, as a small one within a host mostly is."""
    cdef Frame frame
    cdef Span span
    cdef uint32_t serial
    if mode < SYNCHRONOUS and 0 <= dest < comm_state.remote_size and tag >= 0:
        data = as_source(data)
        frame = engine.envelope(comm_state.rank, tag, comm_state.context)
        frame.flags, span = arrays_in(data), span_of(data)
        if engine.send_at_once(comm_state.peer(dest), &frame, &span, &serial):
            if plugins.tools != NULL:
                plugins.tools.sent_at_once(comm_state, comm_state.peer(dest), &frame, serial)
            return None
    cdef PointToPointRequest made = new_send(comm_state, data, dest, tag, mode)
    made.start()
    return made


cdef int send_copy(PointToPointRequest original) except -1:
    global buffered, next_sweep
    cdef PointToPointRequest twin = PointToPointRequest.__new__(PointToPointRequest)
    twin.comm_state, twin.mode, twin.peer = original.comm_state, STANDARD, original.peer
    carrying(twin, copy_of(&original.span))
    twin.envelope = original.envelope
    twin.start()
    with cython.critical_section(buffered_lock):
        if len(buffered) >= next_sweep:
            next_sweep = 2 * len(buffered_sends())
        if not twin.is_done():
            buffered.append(twin)
    return twin.proceed_in_background()


def buffered_sends():
    """The copies that Bsend has yet to deliver."""
    global buffered
    with cython.critical_section(buffered_lock):
        buffered = [twin for twin in buffered if not (<PointToPointRequest>twin).is_done()]
        return list(buffered)


cdef Transfer* probe(PointToPointRequest pattern, Status status, bint take, str call) except? NULL:
    """Find the message that `pattern` would receive. With a `call` to name, wait for one."""
    cdef Transfer* message
    cdef Frame found
    cdef uint64_t seen
    cdef Fault fault = engine.NO_FAULT
    progress.poll()
    while True:
        seen = load_acquire(&engine.events)
        if recovery.tolerates_failures:
            fault = recovery.fault_ahead(&pattern.envelope, pattern.peer)
        message = NULL if fault == FAULT_REVOKED else engine.probe(&pattern.envelope, take, &found)
        if message != NULL:
            if status is not None:
                status.fill(found.source, found.tag, found.length)
            if plugins.tools != NULL:
                plugins.tools.probed(found.source, found.tag)
            return message
        if fault:
            raise pattern.comm_state.failure(fault)
        if call is None:
            progress.be_polite()
            return NULL
        progress.wait(&engine.events, seen, pattern, call)


# For collectives on objects, which have a lane of their own. `peer` indexes `comm_state.endpoints`.

cpdef PointToPointRequest send_payload(
    BaseCommState comm_state, Payload payload, int peer, int tag
):
    """Start sending; return the Operation."""
    cdef int source = comm_state.rank + comm_state.remote_size * (peer >= comm_state.remote_size)
    cdef PointToPointRequest made = carrying(
        make(comm_state, STANDARD, peer, source, tag, OBJECT_LANE), payload
    )
    made.start()
    return made


cpdef PointToPointRequest receive_payload(BaseCommState comm_state, int peer, int tag):
    """Start receiving; return the Operation, whose result is a Payload."""
    cdef PointToPointRequest made = make(comm_state, RECEIVE_PAYLOAD, peer, peer, tag, OBJECT_LANE)
    made.start()
    return made


# For partitioned and one-sided communication, which share a lane: a window has its own context.

cdef PointToPointRequest begin_private(
    BaseCommState comm_state, Mode mode, int peer, int source, int tag, Span span, object owner
):
    cdef PointToPointRequest made = make(comm_state, mode, peer, source, tag, PARTITION_LANE)
    made.span, made.data = span, owner
    made.start()
    return made


def cut_up(PointToPointRequest whole not None, uint64_t stream, int pieces):
    """Equal persistent parts of a send or receive. They match only those of the same `stream`."""
    cdef PointToPointRequest piece
    cdef int i
    size, parts = whole.span.size, []
    for i in range(pieces):
        piece = PointToPointRequest.__new__(PointToPointRequest)
        piece.comm_state, piece.mode, piece.peer = whole.comm_state, whole.mode, whole.peer
        piece.no_peer, piece.data, piece.persistent = whole.no_peer, whole.data, True
        piece.envelope = whole.envelope
        piece.envelope.context += stream * LANES + PARTITION_LANE
        if recovery.tolerates_failures:
            recovery.revoke_along(piece.envelope.context, whole.envelope.context)
        piece.envelope.tag = i
        start, end = <object>size * i // pieces, <object>size * (i + 1) // pieces
        piece.span = part(&whole.span, start, end - start)
        parts.append(piece)
    return parts
