"""How a message gets from a send to a receive, on any transport.

A small message goes at once, as EAGER, while the sender has credit; the receiver returns CREDIT as
it consumes them. Any other is announced by READY, and moves once its receive is known:

    through the transport   READY ->   <- CLEAR   DATA ->
    by direct copy          READY ->   <- FINISHED
    by two direct copies    READY ->   <- HELP    HELPED ->   <- FINISHED

HELP offers the second half to the sender. If the sender is busy elsewhere and has not taken the
offer when the first half is done, the receiver takes it back, so it never waits for help.
"""

from libc.stdint cimport int64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from . cimport matching, ring, room, stream
from .core cimport (
    CANCEL, CANCELLED, CLEAR, CREDIT, DATA, DENIED, EAGER, FINISHED, HELP, HELPED, MORE, NO_MEMORY,
    READY, TRUNCATED, Control, Kind, allocate, announce, complete, engine,
)
from .layout cimport plain, unpack
from .system cimport load_relaxed

cdef enum:
    FRAME = 32                  # sizeof(Frame)
    KEEPING_COST = 320          # credit that a message uses besides its payload
    DIRECT_COPY = 32 * 1024     # beyond this, one copy after a handshake beats two through the ring
    SHARED_COPY = 128 * 1024    # from here on, two cores copy faster than one
    PAGE = 4096
    STAGE = 64 * 1024
    RECORDS_A_TURN = 4096       # a ringful: bounds one poll under an endless stream

cdef char[STAGE] stage
cdef uint64_t offers = 0


# Sending

cdef bint send_at_once(Peer* peer, Frame* frame, const Span* data) noexcept nogil:
    """Send a small message with no record of it, if nothing stands in the way."""
    if (peer.inbox == NULL or data.size > ring.CHUNK or peer.first_out != NULL
            or peer.credit < data.size + KEEPING_COST):
        return False
    frame.kind, frame.length = EAGER, data.size
    if not ring.put(peer, frame, data, 0, data.size):
        return False
    peer.credit -= data.size + KEEPING_COST
    peer.serial_out += 1
    engine.sent += 1
    return True


cdef void send(Transfer* transfer, bint synchronous) noexcept nogil:
    cdef Peer* peer = transfer.peer
    cdef Span* data = &transfer.data
    cdef uint64_t address = <uint64_t>data.base if data.shape == NULL else 0
    cdef int64_t limit = DIRECT_COPY if address and peer.inbox != NULL else EAGER_LIMIT
    peer.serial_out += 1
    transfer.serial = peer.serial_out
    if engine.seam != NULL:
        engine.seam.send(transfer, synchronous)
    elif synchronous or data.size > limit or peer.credit < data.size + KEEPING_COST:
        transfer.frame.kind = READY
        tell(peer, transfer.frame, Control(<uint64_t>transfer, address, data.size))
    else:
        peer.credit -= data.size + KEEPING_COST
        transfer.frame.kind, transfer.frame.length = EAGER, data.size
        enqueue(transfer)


cdef void cancel_send(Transfer* transfer) noexcept nogil:
    cdef Frame frame = transfer.frame
    if engine.seam != NULL:
        engine.seam.cancel(transfer)
    elif not transfer.done and frame.kind == READY:
        frame.kind = CANCEL
        tell(transfer.peer, frame, Control(<uint64_t>transfer, 0, 0))


cdef void tell(Peer* peer, Frame frame, Control control) noexcept nogil:
    cdef Transfer* note = new_transfer(peer, 0)
    note.frame, note.remote, note.disposable = frame, control, True
    note.frame.length = sizeof(Control)
    note.data = plain(&note.remote, sizeof(Control))
    enqueue(note)


cdef inline void reply(Peer* peer, Kind kind, uint64_t token, Control control) noexcept nogil:
    tell(peer, Frame(kind, 0, 0, 0, 0, 0, token, 0), control)


cdef void enqueue(Transfer* transfer) noexcept nogil:
    cdef Peer* peer = transfer.peer
    transfer.moved, transfer.next_out = -FRAME, NULL
    engine.sent += 1
    if peer.first_out != NULL:
        peer.last_out.next_out = transfer
        peer.last_out = transfer
        return
    peer.first_out = peer.last_out = transfer
    flush(peer)
    if peer.first_out != NULL and not peer.stalled:
        peer.stalled, peer.next_stalled = True, engine.stalled
        engine.stalled = peer
        announce()  # a thread that sleeps must now watch for room


cdef bint flush(Peer* peer) noexcept nogil:
    """Write what the transport takes, and tell whether that was anything."""
    cdef Transfer* transfer = peer.first_out
    cdef int64_t before
    cdef bint moved = False
    while transfer != NULL:
        before = transfer.moved
        if not (ring.write(peer, transfer) if peer.inbox else stream.write(peer, transfer)):
            return moved or transfer.moved != before
        peer.first_out = transfer.next_out
        if transfer.disposable:
            free(transfer)
        else:
            complete(transfer)
        transfer, moved = peer.first_out, True
    return moved


cdef bint write_stalled() noexcept nogil:
    cdef Peer** place = &engine.stalled
    cdef Peer* peer
    cdef bint moved = False
    while place[0] != NULL:
        peer = place[0]
        moved |= flush(peer)
        if peer.first_out == NULL:
            peer.stalled, place[0] = False, peer.next_stalled
        else:
            place = &peer.next_stalled
    return moved


# Receiving

cdef void receive(Transfer* transfer) noexcept nogil:
    cdef Transfer* message = matching.find_kept(&transfer.frame)
    if message != NULL:
        matching.remove_kept(message)
        receive_kept(transfer, message)
    elif engine.seam != NULL:
        engine.seam.receive(transfer, NULL)
    else:
        matching.post(transfer)


cdef void receive_kept(Transfer* transfer, Transfer* message) noexcept nogil:
    """Give a receive the message that came before it, and free that message."""
    cdef Peer* peer = message.peer
    cdef int64_t arrived
    if engine.seam != NULL:
        engine.seam.receive(transfer, message)
        return
    transfer.serial = message.serial
    accept(transfer, peer, &message.frame)
    if message.frame.kind == READY:
        transfer.remote = message.remote
        fetch(transfer)
    else:
        arrived = message.frame.length if message.done else peer.offset
        unpack(&transfer.data, 0, message.data.base, min(arrived, transfer.data.size))
        refund(peer, message.frame.length)
        if message.done:
            complete(transfer)
        else:
            peer.sink = transfer
    free(message)


cdef void cancel_receive(Transfer* transfer) noexcept nogil:
    if engine.seam != NULL:
        engine.seam.cancel(transfer)
    elif matching.withdraw(transfer):
        transfer.cancelled = True
        complete(transfer)


cdef void accept(Transfer* transfer, Peer* peer, const Frame* message) noexcept nogil:
    """Note the match, and make `data` as long as what will be stored."""
    transfer.peer, transfer.frame = peer, message[0]
    if transfer.allocates:
        transfer.data = plain(room.take(message.length), message.length)
        if transfer.data.base == NULL:
            transfer.data.size, transfer.fault = 0, NO_MEMORY
    elif message.length > transfer.data.size:
        transfer.fault = TRUNCATED
    elif message.length < transfer.data.size:
        if transfer.task != NULL and transfer.task.exact:
            transfer.fault = TRUNCATED
        transfer.data.size = message.length


cdef void refund(Peer* peer, int64_t size) noexcept nogil:
    peer.owed += size + KEEPING_COST
    if peer.owed >= peer.refund_at:
        reply(peer, CREDIT, 0, Control(0, 0, peer.owed))
        peer.owed = 0


cdef Transfer* new_transfer(Peer* peer, int64_t size) noexcept nogil:
    cdef Transfer* transfer = <Transfer*>allocate(sizeof(Transfer) + size)
    memset(transfer, 0, sizeof(Transfer))
    transfer.peer, transfer.data = peer, plain(transfer + 1, size)
    return transfer


cdef Transfer* keep(Peer* peer, int64_t size) noexcept nogil:
    cdef Transfer* message = new_transfer(peer, size)
    message.frame, message.serial = peer.frame, peer.serial_in
    matching.keep(message)
    announce()
    return message


# Rendezvous

cdef void fetch(Transfer* transfer) noexcept nogil:
    """Get the data of a message that READY announced."""
    global offers
    cdef Peer* peer = transfer.peer
    cdef Span* data = &transfer.data
    cdef uint64_t there = transfer.remote.address
    cdef int64_t half = first_half(data.size)
    cdef bint copied
    if data.size == 0:
        conclude(transfer, True)
    elif there == 0 or data.shape != NULL or not ring.can_access(peer):
        ask_for_data(transfer)
    elif data.size < SHARED_COPY:
        conclude(transfer, ring.copy_across(peer, data.base, there, data.size, False))
    else:
        offers = offers % 0x7FFFFFFF + 1
        ring.offer(offers)
        tell(
            peer,
            Frame(HELP, 0, 0, 0, 0, offers, transfer.remote.token, 0),
            Control(<uint64_t>transfer, <uint64_t>data.base, data.size),
        )
        copied = ring.copy_across(peer, data.base, there, half, False)
        if ring.take_offer(NULL, offers):
            conclude(transfer, copied and ring.copy_across(
                peer, data.base + half, there + half, data.size - half, False
            ))
        else:
            transfer.pull_failed = not copied


cdef inline int64_t first_half(int64_t size) noexcept nogil:
    return size // 2 // PAGE * PAGE


cdef void help_copy(Peer* peer, Transfer* transfer) noexcept nogil:
    cdef Control* asked = &peer.control
    cdef int64_t half = first_half(asked.size)
    cdef bint copied
    if ring.can_access(peer) and ring.take_offer(peer, peer.frame.tag):
        copied = ring.copy_across(
            peer, transfer.data.base + half, asked.address + half, asked.size - half, True
        )
        reply(peer, HELPED, asked.token, Control(0, 0, copied))


cdef void conclude(Transfer* transfer, bint copied) noexcept nogil:
    if copied:
        reply(transfer.peer, FINISHED, transfer.remote.token, Control(0, 0, 0))
        complete(transfer)
    else:
        transfer.peer.access = DENIED
        ask_for_data(transfer)


cdef void ask_for_data(Transfer* transfer) noexcept nogil:
    cdef Control wanted = Control(<uint64_t>transfer, 0, transfer.data.size)
    reply(transfer.peer, CLEAR, transfer.remote.token, wanted)


cdef void revoke(Peer* peer) noexcept nogil:
    """Drop the announcement that a CANCEL names, unless a receive or a probe has taken it."""
    cdef Transfer* message = matching.find_kept(&peer.frame)
    while message != NULL and message.remote.token != peer.control.token:
        message = message.places[0].after
    if message != NULL:
        matching.remove_kept(message)
        free(message)
        reply(peer, CANCELLED, peer.control.token, Control(0, 0, 0))


# Arrivals: `begin` with a frame, then `absorb` its payload, in any number of pieces.

cdef void begin(Peer* peer) noexcept nogil:
    cdef Frame* frame = &peer.frame
    peer.offset = 0
    if frame.kind == EAGER:
        peer.serial_in += 1
        peer.sink = matching.take_posted(frame)
        if peer.sink == NULL:
            peer.sink = keep(peer, frame.length)
        else:
            peer.sink.serial = peer.serial_in
            accept(peer.sink, peer, frame)
            refund(peer, frame.length)
    else:
        peer.sink = <Transfer*>frame.context if frame.kind == DATA else NULL


cdef void absorb(Peer* peer, char* payload, int64_t size) noexcept nogil:
    cdef Transfer* sink = peer.sink
    if sink == NULL:
        memcpy(<char*>&peer.control + peer.offset, payload, size)
    elif peer.offset < sink.data.size:
        unpack(&sink.data, peer.offset, payload, min(size, sink.data.size - peer.offset))
    count_arrived(peer, size)


cdef void count_arrived(Peer* peer, int64_t size) noexcept nogil:
    peer.offset += size
    if peer.offset == peer.frame.length:
        peer.offset = -FRAME
        engine.received += 1
        if peer.sink != NULL:
            complete(peer.sink)
        else:
            obey(peer)


cdef void obey(Peer* peer) noexcept nogil:
    """Act on a frame that carries a Control."""
    cdef Kind kind = <Kind>peer.frame.kind
    cdef Control* control = &peer.control
    cdef Transfer* transfer = <Transfer*>peer.frame.context
    if kind == READY:
        peer.serial_in += 1
        peer.frame.length = control.size
        transfer = matching.take_posted(&peer.frame)
        if transfer == NULL:
            keep(peer, 0).remote = control[0]
        else:
            accept(transfer, peer, &peer.frame)
            transfer.remote, transfer.serial = control[0], peer.serial_in
            fetch(transfer)
    elif kind == CLEAR:
        transfer.frame.kind = DATA
        transfer.frame.context, transfer.frame.length = control.token, control.size
        enqueue(transfer)
    elif kind == HELP:
        help_copy(peer, transfer)
    elif kind == HELPED:
        conclude(transfer, control.size and not transfer.pull_failed)
    elif kind == FINISHED or kind == CANCELLED:
        transfer.cancelled = kind == CANCELLED
        complete(transfer)
    elif kind == CREDIT:
        peer.credit += control.size
    elif kind == CANCEL:
        revoke(peer)


cdef bint read_ring(uint64_t* word, uint64_t seen) noexcept nogil:
    """Read until `word` changes. Later messages are better left for the receives to come."""
    cdef Frame* frame
    cdef Peer* peer
    cdef int count = 0
    while count < RECORDS_A_TURN and load_relaxed(word) == seen:
        frame = ring.peek()
        if frame == NULL:
            break
        peer = ring.sender_of(frame)
        if frame.kind != MORE:
            peer.frame = frame[0]
            begin(peer)
        absorb(peer, <char*>(frame + 1), frame.chunk)
        ring.consume(frame)
        count += 1
    return count > 0


cdef bint read_streams() noexcept nogil:
    cdef Peer* ready[stream.MOST_READY]
    cdef bint moved = False
    cdef int i
    for i in range(stream.list_ready(ready)):
        moved |= read_stream(ready[i])
    return moved


cdef bint read_stream(Peer* peer) noexcept nogil:
    cdef Span* target = &peer.sink.data
    cdef int64_t size, step, used = 0
    if (peer.offset >= 0 and peer.sink != NULL and target.shape == NULL
            and target.size - peer.offset >= PAGE):
        size = stream.read(peer, target.base + peer.offset, target.size - peer.offset)
        count_arrived(peer, size)
        return size > 0
    size = stream.read(peer, stage, STAGE)
    while used < size:
        if peer.offset < 0:
            step = min(size - used, -peer.offset)
            memcpy(<char*>(&peer.frame + 1) + peer.offset, stage + used, step)
            peer.offset += step
            used += step
            if peer.offset < 0:
                break
            begin(peer)
        step = min(size - used, peer.frame.length - peer.offset)
        absorb(peer, stage + used, step)
        used += step
    return size > 0
