"""One send or receive, from its arguments to its result."""

cimport cython
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memset

from . cimport matching, progress, protocol, room
from .core cimport (
    ANY_SOURCE, ANY_TAG, LANES, NO_MEMORY, OBJECT_LANE, PARTITION_LANE, PROC_NULL, TRUNCATED,
    USER_LANE, engine,
)
from .layout cimport part
from .pickling cimport Payload, adopt, copy_of
from .region cimport Region, parse
from .system cimport load_acquire

from rte.mpi.errorclasses import ERR_NO_MEM, ERR_RANK, ERR_TAG, ERR_TRUNCATE

cdef list buffered = []  # copies that Bsend has under way
cdef Py_ssize_t next_sweep = 0


@cython.final
@cython.no_gc
cdef class Transmission(Operation):
    def __dealloc__(self):
        if self.transfer.allocates:
            room.give_back(self.transfer.data.base, self.transfer.data.size)

    cpdef start(self):
        self.reset()
        if self.no_peer:
            self.transfer.done = 1
        elif self.mode == BUFFERED:
            send_copy(self)
            self.transfer.done = 1
        elif self.mode >= RECEIVE_OBJECT or self.span.size > protocol.EAGER_LIMIT:
            with nogil:
                self.post(NULL)
        else:
            self.post(NULL)
        if engine.witness != NULL:
            engine.witness.started(self)
        progress.serve()

    cdef int start_matched(self, Transfer* message) except -1:
        self.reset()
        with nogil:
            self.post(message)
        return engine.witness.started(self) if engine.witness != NULL else 0

    cdef void reset(self) noexcept:
        if self.done != NULL:
            memset(&self.transfer, 0, sizeof(Transfer))
        self.transfer.frame, self.transfer.peer = self.envelope, self.peer
        self.transfer.data = self.span
        self.transfer.allocates = self.mode >= RECEIVE_OBJECT
        self.done, self.active = &self.transfer.done, True

    cdef void post(self, Transfer* message) noexcept nogil:
        progress.enter()
        if message != NULL:
            protocol.receive_kept(&self.transfer, message)
        elif self.mode >= RECEIVE_BUFFER:
            protocol.receive(&self.transfer)
        else:
            protocol.send(&self.transfer, self.mode == SYNCHRONOUS)
        progress.leave()

    cpdef report(self, Status status):
        cdef Transfer* transfer = &self.transfer
        if self.no_peer:
            status.fill(PROC_NULL, ANY_TAG, 0)
        elif self.mode < RECEIVE_BUFFER or transfer.cancelled:
            status.fill(ANY_SOURCE, ANY_TAG, 0)
        else:
            status.fill(transfer.frame.source, transfer.frame.tag, transfer.data.size)
        status.cancelled = transfer.cancelled
        if transfer.fault:
            status.error = ERR_TRUNCATE if transfer.fault == TRUNCATED else ERR_NO_MEM

    cpdef object finish(self):
        cdef Transfer* transfer = &self.transfer
        cdef Payload payload
        if self.origin != NULL:
            engine.witness.finished(self)
        if not self.persistent:
            self.data = None
        if transfer.fault:
            what = (
                f"a message of {transfer.frame.length} bytes from rank {transfer.frame.source} "
                f"with tag {transfer.frame.tag}"
            )
            if transfer.fault == NO_MEMORY:
                raise self.channel.fail(ERR_NO_MEM, f"no memory for {what}")
            raise self.channel.fail(ERR_TRUNCATE, f"{what} came to a buffer of {self.span.size}")
        if transfer.allocates and transfer.data.base != NULL:
            payload = adopt(transfer.data, transfer.frame.in_parts)
            transfer.allocates = False
            if self.mode != RECEIVE_OBJECT:
                return payload
            return payload.load() if transfer.data.size else None  # a bare signal, from Send

    cpdef cancel(self):
        if self.done != NULL:
            progress.enter()
            if self.mode >= RECEIVE_BUFFER:
                protocol.cancel_receive(&self.transfer)
            else:
                protocol.cancel_send(&self.transfer)
            progress.leave()

    def waits(self):
        if self.done != NULL and self.is_done():
            return []
        return [(
            "recv" if self.mode >= RECEIVE_BUFFER else "send",
            <object>self.peer.owner if self.peer != NULL else None,
            self.envelope.tag if self.envelope.context % LANES == USER_LANE else None,
            self.span.size,
        )]


cdef Transmission make(Channel channel, Mode mode, int peer, int source, int tag, int lane):
    cdef Transmission made = Transmission.__new__(Transmission)
    made.channel, made.mode, made.no_peer = channel, mode, peer == PROC_NULL
    made.envelope = Frame(0, 0, 0, 0, source, tag, channel.context + lane, 0)
    if peer >= 0:
        made.peer = channel.peers[peer]
    return made


cdef inline object as_source(object data):
    return data if type(data) is Payload or type(data) is Region else parse(data, False, 1)


cdef Span span_of(object data) noexcept:
    return (<Region>data).span if type(data) is Region else (<Payload>data).span


cdef bint is_in_parts(object data) noexcept:
    return type(data) is Payload and (<Payload>data).in_parts


cdef Transmission carrying(Transmission made, object data):
    made.data, made.span, made.envelope.in_parts = data, span_of(data), is_in_parts(data)
    return made


cdef int check(Channel channel, int peer, int tag, bint receiving) except -1:
    if not (0 <= peer < channel.remote_size or peer == PROC_NULL
            or (receiving and peer == ANY_SOURCE)):
        raise channel.fail(
            ERR_RANK,
            f"{'source' if receiving else 'dest'} is {peer}, and the communicator has ranks "
            f"0 to {channel.remote_size - 1}",
        )
    if tag < 0 and not (receiving and tag == ANY_TAG):
        raise channel.fail(ERR_TAG, f"tag is {tag}, and must not be negative")
    return 0


cdef Transmission new_send(Channel channel, object data, int dest, int tag, Mode mode):
    """`data` is a Payload or a buffer argument."""
    check(channel, dest, tag, False)
    cdef Transmission made = make(channel, mode, dest, channel.rank, tag, USER_LANE)
    if dest == PROC_NULL:
        return made
    return carrying(made, as_source(data))


cdef Transmission new_receive(Channel channel, object buf, int source, int tag, Mode mode):
    check(channel, source, tag, True)
    cdef Transmission made = make(channel, mode, source, source, tag, USER_LANE)
    if source == PROC_NULL or mode != RECEIVE_BUFFER:
        return made
    return carrying(made, buf if type(buf) is Region else parse(buf, True, 1))


cdef Transmission begin_send(Channel channel, object data, int dest, int tag, Mode mode):
    """Start a send. None means that it is already done, as a small one within a host mostly is."""
    cdef Frame frame
    cdef Span span
    cdef bint sent
    cdef uint32_t serial
    if mode != SYNCHRONOUS and 0 <= dest < channel.remote_size and tag >= 0:
        data = as_source(data)
        frame = Frame(0, is_in_parts(data), 0, 0, channel.rank, tag, channel.context, 0)
        span = span_of(data)
        progress.enter()
        sent = protocol.send_at_once(channel.peers[dest], &frame, &span)
        serial = channel.peers[dest].serial_out
        progress.leave()
        if sent:
            if engine.witness != NULL:
                engine.witness.sent_at_once(channel, channel.peers[dest], &frame, serial)
            return None
    cdef Transmission made = new_send(channel, data, dest, tag, mode)
    made.start()
    return made


cdef int send_copy(Transmission original) except -1:
    global buffered, next_sweep
    cdef Transmission twin = Transmission.__new__(Transmission)
    twin.channel, twin.mode, twin.peer = original.channel, STANDARD, original.peer
    carrying(twin, copy_of(&original.span))
    twin.envelope = original.envelope
    twin.start()
    if len(buffered) >= next_sweep:
        next_sweep = 2 * len(buffered_sends())
    if not twin.is_done():
        buffered.append(twin)
    return 0


def buffered_sends():
    """The copies that Bsend has yet to deliver."""
    global buffered
    buffered = [twin for twin in buffered if not (<Transmission>twin).is_done()]
    return list(buffered)


cdef Transfer* probe(Transmission pattern, Status status, bint take, str call) except? NULL:
    """Find the message that `pattern` would receive. With a `call` to name, wait for one."""
    cdef Transfer* message
    cdef Frame found
    cdef uint64_t seen
    progress.poll()
    while True:
        progress.enter()
        seen = load_acquire(&engine.events)
        message = matching.find_kept(&pattern.envelope)
        if message != NULL:
            found = message.frame
            if take:
                matching.remove_kept(message)
        progress.leave()
        if message != NULL:
            if status is not None:
                status.fill(found.source, found.tag, found.length)
            if engine.witness != NULL:
                engine.witness.probed(found.source, found.tag)
            return message
        if call is None:
            progress.be_polite()
            return NULL
        progress.wait(&engine.events, seen, pattern, call)


# For collectives on objects, which have a lane of their own. `peer` indexes `channel.endpoints`.

cpdef Transmission send_payload(Channel channel, Payload payload, int peer, int tag):
    """Start sending; return the Operation."""
    cdef int source = channel.rank + channel.remote_size * (peer >= channel.remote_size)
    cdef Transmission made = carrying(
        make(channel, STANDARD, peer, source, tag, OBJECT_LANE), payload
    )
    made.start()
    return made


cpdef Transmission receive_payload(Channel channel, int peer, int tag):
    """Start receiving; return the Operation, whose result is a Payload."""
    cdef Transmission made = make(channel, RECEIVE_PAYLOAD, peer, peer, tag, OBJECT_LANE)
    made.start()
    return made


# For partitioned and one-sided communication, which share a lane: a window has its own channel.

cdef Transmission begin_private(
    Channel channel, Mode mode, int peer, int source, int tag, Span span, object owner
):
    cdef Transmission made = make(channel, mode, peer, source, tag, PARTITION_LANE)
    made.span, made.data = span, owner
    made.start()
    return made


def cut_up(Transmission whole not None, uint64_t stream, int pieces):
    """Equal persistent parts of a send or receive. They match only those of the same `stream`."""
    cdef Transmission piece
    cdef int i
    size, parts = whole.span.size, []
    for i in range(pieces):
        piece = Transmission.__new__(Transmission)
        piece.channel, piece.mode, piece.peer = whole.channel, whole.mode, whole.peer
        piece.no_peer, piece.data, piece.persistent = whole.no_peer, whole.data, True
        piece.envelope = whole.envelope
        piece.envelope.context += stream * LANES + PARTITION_LANE
        piece.envelope.tag = i
        start, end = <object>size * i // pieces, <object>size * (i + 1) // pieces
        piece.span = part(&whole.span, start, end - start)
        parts.append(piece)
    return parts
