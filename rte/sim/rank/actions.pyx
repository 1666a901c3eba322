"""A simulated rank's sends and receives: only noted, with their times, and completed when the
sequencer says so. rte.sim.wire has the terms.
"""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from rte.mpi.binding cimport engine
from rte.mpi.binding.core.endpoint cimport Endpoint
from rte.mpi.binding.engine cimport FRAME_RTS, Frame, allocate, pack, unpack
from rte.sim.rank cimport stopwatch
from rte.sim.wire cimport CANCEL, CLAIM, RECEIVE, SEND

cdef enum:
    DETACHED_BELOW = 65536  # as in SMPI, a smaller send is complete at once

cdef struct Envelope:
    Frame frame
    uint32_t serial

cdef struct Announced:      # a message whose data stays with the sequencer
    Transfer message
    uint64_t number

cdef struct Note:           # a small send's data follows it
    Note* next
    double time
    int verb
    uint64_t token, group, message
    int dest
    Envelope envelope

cdef Note* notes = NULL
cdef Note** end_of_notes = &notes


# What the engine calls

cdef bool send(Transfer* transfer, bool synchronous) noexcept nogil:
    cdef int64_t size = transfer.data.size
    cdef bint is_small = size < DETACHED_BELOW
    transfer.frame.kind, transfer.frame.length = FRAME_RTS, size
    cdef Note* note = new_note(SEND, transfer, size if is_small else 0)
    if note == NULL:
        return False
    note.dest = transfer.peer.number
    if is_small:
        pack(&transfer.data, 0, <char*>(note + 1), size)
        if not synchronous:
            note.token = 0
    return not note.token


cdef void receive(Transfer* transfer, Transfer* unexpected) noexcept nogil:
    cdef Note* note = new_note(RECEIVE if unexpected == NULL else CLAIM, transfer, 0)
    if note != NULL and unexpected != NULL:
        note.message = (<Announced*>unexpected).number
        tally.unclaimed -= 1
    free(unexpected)


cdef void cancel(Transfer* transfer) noexcept nogil:
    if transfer.done:
        return
    if transfer.sends:
        tally.refused = "cancelling a send"
    else:
        new_note(CANCEL, transfer, 0)


cdef Note* new_note(int verb, Transfer* transfer, int64_t room) noexcept nogil:
    """Another thread gets none. Its transfer never completes, and waiting for it says why."""
    global end_of_notes
    if not stopwatch.is_own_thread():
        tally.refused = "communicating from a second thread"
        return NULL
    cdef Note* note = <Note*>allocate(sizeof(Note) + room)
    note.next, note.time, note.verb = NULL, stopwatch.now(), verb
    note.token = <uint64_t>transfer
    note.group = <uint64_t>transfer.completion if transfer.completion != NULL else note.token
    note.envelope.frame, note.envelope.serial = transfer.frame, transfer.serial
    end_of_notes[0], end_of_notes = note, &note.next
    tally.has_notes = True
    stopwatch.stir()
    return note


# What a pause calls

cdef list take(object store):
    """Return what has been noted, with large data moved to the store."""
    global notes, end_of_notes
    cdef Note* note
    cdef Frame* frame
    actions = []
    while notes != NULL:
        note, frame = notes, &notes.envelope.frame
        post = note.time, note.verb, note.token, note.group
        pattern = frame.context, frame.source, frame.tag
        if note.verb == SEND:
            if frame.length < DETACHED_BELOW:
                data = PyBytes_FromStringAndSize(<char*>(note + 1), frame.length)
            else:
                data = store.put(note.token)
            envelope = PyBytes_FromStringAndSize(<char*>&note.envelope, sizeof(Envelope))
            actions.append(post + (note.dest, pattern, frame.length, envelope, data))
        elif note.verb == CANCEL:
            actions.append(post[:3])
        else:
            actions.append(post + (pattern if note.verb == RECEIVE else note.message,))
        tally.outstanding += note.token and note.verb != CANCEL
        notes = note.next
        free(note)
    end_of_notes, tally.has_notes = &notes, False
    return actions


cdef int deliver(uint64_t token, Endpoint sender, bytes envelope, data, store) except -1:
    """Fill a receive."""
    cdef Transfer* transfer = <Transfer*>token
    cdef Envelope opened = open_envelope(envelope)
    transfer.serial = opened.serial
    engine.accept(transfer, sender.peer, &opened.frame)
    if opened.frame.length < DETACHED_BELOW:
        unpack(&transfer.data, 0, <bytes>data, transfer.data.size)
    else:
        store.get(token, *data)
    return 0


cdef void keep(uint64_t message, Endpoint sender, bytes envelope) noexcept:
    """Let receives and probes find a message, whose data stays with the sequencer."""
    cdef Envelope opened = open_envelope(envelope)
    cdef Announced* unexpected = <Announced*>memset(
        allocate(sizeof(Announced)), 0, sizeof(Announced)
    )
    unexpected.message.frame, unexpected.message.peer = opened.frame, sender.peer
    unexpected.number = message
    tally.unclaimed += 1
    stopwatch.stir()
    engine.add_unexpected(&unexpected.message)


cdef void conclude(uint64_t token, bint cancelled) noexcept:
    (<Transfer*>token).cancelled = cancelled
    tally.outstanding -= 1
    stopwatch.stir()
    engine.complete(<Transfer*>token)


cdef Envelope open_envelope(bytes envelope) noexcept:
    cdef Envelope opened
    memcpy(&opened, <char*>envelope, sizeof(Envelope))
    return opened
