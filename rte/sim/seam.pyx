"""Stands in for the engine's transports, and keeps the rank's simulated clock.

Sends and receives are only noted, with their times. When the rank polls or waits, rte.sim.rank takes
the notes to the sequencer and brings back what has happened meanwhile. rte.sim.wire has the terms.
"""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset
from posix.time cimport CLOCK_PROCESS_CPUTIME_ID, clock_gettime, timespec

from rte.mpi.engine cimport clock, matching, progress, protocol
from rte.mpi.engine.core cimport (
    READY, Endpoint, Frame, Seam, Transfer, allocate, announce, complete, engine,
)
from rte.mpi.engine.layout cimport pack, unpack
from rte.mpi.engine.operation cimport Operation
from rte.mpi.engine.system cimport load_acquire
from rte.mpi.engine.transmission cimport Transmission

from rte.mpi.engine import progress as progress_page
from rte.sim import wire

cdef extern from "<pythread.h>" nogil:
    unsigned long PyThread_get_thread_ident()

cdef enum:
    DETACHED_BELOW = 65536  # as in SMPI, a smaller send is complete at once
    FREE_LOOKS = 1000       # at the clock or for news, in a row; then it is a loop that must end
    MOST_UNTOLD = 4096      # pauses in a row that the sequencer does not hear of

cdef double WTIME = 1e-8    # what a look at the clock takes
cdef double POLL = 1e-6     # the same, for a test or a probe that finds nothing
cdef double SPINNING = 1e-5  # a rank that polls again this soon has nothing else to do
cdef double HASTE = 0.02    # the part of its wait so far that an idle rank may skip at once
cdef double LONGEST = wire.LONGEST

cdef int SEND = wire.SEND, RECEIVE = wire.RECEIVE, CLAIM = wire.CLAIM, CANCEL = wire.CANCEL
cdef object NOTHING = wire.NOTHING, ANYTHING = wire.ANYTHING, IDLY = wire.IDLY, TURN = wire.TURN

cdef struct Envelope:
    Frame frame
    uint32_t serial

cdef struct Note:           # a small send's data follows it
    Note* next
    double time
    int verb
    uint64_t token, group, message
    void* endpoint
    Envelope envelope

cdef Seam seam
cdef object rank
cdef unsigned long own_thread
cdef const char* refused = NULL  # what could not be simulated, where no error could be raised
cdef Note* notes = NULL
cdef Note** end_of_notes = &notes
cdef int64_t ranks, outstanding = 0, unclaimed = 0

cdef double scale = 0       # simulated seconds for each of CPU time
cdef double reading = 0     # of the clock, at the mark
cdef double mark = 0        # in CPU time
cdef bint running = False

cdef double horizon = 0
cdef int64_t untold = 0

cdef int64_t looks = 0      # in a row, that took next to no time
cdef int64_t fruitless = 0  # polls in a row
cdef double first_poll = 0, last_poll = 0
cdef bint watches_clock = False  # it has looked since the first of those


def install(simulated_rank, tuple world, double seconds_a_second):
    """From now on the engine sends, receives and waits through this module."""
    global rank, own_thread, ranks, scale
    cdef Endpoint endpoint
    rank, own_thread = simulated_rank, PyThread_get_thread_ident()
    ranks, scale = len(world), seconds_a_second
    for endpoint in world:
        endpoint.peer.credit = 0  # so nothing is sent at once, without a Transfer
    seam.send, seam.receive, seam.cancel = send, receive, cancel
    seam.poll, seam.found_nothing, seam.wait = poll, found_nothing, wait
    engine.seam = &seam
    clock.simulate(nanoseconds)


cpdef bint is_own_thread() noexcept:
    return PyThread_get_thread_ident() == own_thread


def take_refusal():
    global refused
    what, refused = refused.decode() if refused != NULL else "", NULL
    return what


# The clock

cdef double cpu_time() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time)
    return time.tv_sec + time.tv_nsec * 1e-9


cpdef double now() noexcept nogil:
    return reading + (cpu_time() - mark) * scale if running and scale else reading


cdef int64_t nanoseconds() noexcept nogil:
    return <int64_t>(now() * 1e9 + 0.5)


def stop_clock(double time):
    global reading, running
    reading, running = time, False


def start_clock(double time, double quiet_until):
    global reading, mark, running, horizon, untold
    horizon, untold = quiet_until, 0
    reading, mark, running = time, cpu_time() if scale else 0, True


def spend(double seconds):
    global reading
    if not reading + seconds <= LONGEST:
        raise OverflowError(f"this cost takes simulated time past the limit of {LONGEST:g} s")
    reading += seconds
    stir()


def wtime():
    global watches_clock
    cdef double time = now()
    look(WTIME)
    watches_clock = True
    return time


cdef void look(double cost) noexcept:
    """Where CPU time does not count, only this can end a loop that keeps finding the same."""
    global reading, looks
    looks += 1
    reading += POLL if looks > FREE_LOOKS and not scale else cost


cdef inline void stir() noexcept nogil:
    """Something has happened, so the rank is in no loop that only waits."""
    global looks, fruitless
    looks = fruitless = 0


# Pauses

def sleep(double seconds):
    global looks
    looks = 0
    pause(NOTHING, max(seconds, POLL))


def catch_up():
    pause(NOTHING, 0)


def take_turn():
    look(0)
    pause(TURN, INFINITY)


cdef int pause(object awaited, double seconds, tuple purpose=None) except -1:
    """Let the others run. False means that nothing in the simulation can end the pause.

    `purpose` is a subject and the name of a call, to show on the status page if it takes long.
    """
    global reading, untold
    cdef double skip = 0 if awaited is TURN or (awaited is IDLY and horizon == INFINITY) else seconds
    cdef bint has_nothing_to_tell = notes == NULL and refused == NULL and untold < MOST_UNTOLD
    if has_nothing_to_tell and running and is_own_thread() and now() + skip < horizon:
        reading, untold = reading + skip, untold + 1
        return True
    if not rank.ask(now(), awaited, seconds):
        return False
    if purpose is None or rank.is_answered_soon():
        return rank.resume()
    progress_page.show_wait(*purpose)
    try:
        return rank.resume()
    finally:
        progress_page.write_report(b"")


# What the engine calls

cdef void send(Transfer* transfer, bint synchronous) noexcept nogil:
    cdef int64_t size = transfer.data.size
    cdef bint is_small = size < DETACHED_BELOW
    transfer.frame.kind, transfer.frame.length = READY, size
    cdef Note* note = new_note(SEND, transfer, size if is_small else 0)
    if note == NULL:
        return
    note.endpoint = transfer.peer.owner
    if is_small:
        pack(&transfer.data, 0, <char*>(note + 1), size)
        if not synchronous:
            note.token = 0
            complete(transfer)


cdef void receive(Transfer* transfer, Transfer* kept) noexcept nogil:
    global unclaimed
    cdef Note* note = new_note(RECEIVE if kept == NULL else CLAIM, transfer, 0)
    if note != NULL and kept != NULL:
        note.message = kept.remote.token
        unclaimed -= 1
    free(kept)


cdef void cancel(Transfer* transfer) noexcept nogil:
    global refused
    if transfer.done:
        return
    if transfer.frame.kind == READY:
        refused = "cancelling a send"
    else:
        new_note(CANCEL, transfer, 0)


cdef Note* new_note(int verb, Transfer* transfer, int64_t room) noexcept nogil:
    """Another thread gets none. Its transfer never completes, and waiting for it says why."""
    global end_of_notes, refused
    if PyThread_get_thread_ident() != own_thread:
        refused = "communicating from a second thread"
        return NULL
    cdef Note* note = <Note*>allocate(sizeof(Note) + room)
    note.next, note.time, note.verb = NULL, now(), verb
    note.token = <uint64_t>transfer
    note.group = <uint64_t>transfer.task if transfer.task != NULL else note.token
    note.envelope.frame, note.envelope.serial = transfer.frame, transfer.serial
    end_of_notes[0], end_of_notes = note, &note.next
    stir()
    return note


cdef int poll() except -1:
    """A rank that spins is let sleep until there is news, for a POLL longer after each round.

    One that never looks at the clock cannot oversleep, and so its sleep may grow faster. But it may
    be at work, in very small steps, and so it sleeps only while there is something to wait for.
    """
    global fruitless, last_poll
    cdef double lapses = (now() - last_poll) / (SPINNING * max(scale, 1))
    if lapses > 1:  # a few may come from caches that went cold during the last pause
        fruitless = max(fruitless - 2, 0) if lapses < 5 else 0
    look(0)
    cdef int64_t rounds = fruitless // max(outstanding + (ranks if unclaimed else 0), 1)
    if watches_clock or not rounds:
        pause(ANYTHING, POLL * rounds)
    else:
        pause(IDLY, max(POLL * rounds, HASTE * (last_poll - first_poll)))
    last_poll = now()
    return 0


cdef void found_nothing() noexcept:
    global reading, looks, fruitless, first_poll, last_poll, watches_clock
    reading += POLL
    last_poll = now()
    if not fruitless:
        first_poll, watches_clock = last_poll, False
    looks, fruitless = 0, fruitless + 1


cdef int wait(uint64_t* word, uint64_t seen, object purpose) except -1:
    """The word of a send or a receive is the start of its Transfer, and so its token.

    No word means that each of some operations is about to be awaited. One pause serves for all.
    """
    subject = purpose[0]
    if word == NULL:
        tokens = {
            <uint64_t>(<Operation>each).done
            for each in subject
            if type(each) is Transmission and not (<Operation>each).is_done()
        }
        progress.serve()
        return len(tokens) > 1 and pause(tokens, INFINITY, purpose)
    awaited = ANYTHING if word == &engine.events else {<uint64_t>word}
    while True:
        progress.serve()
        if awaited is ANYTHING and rank.waits_for_a_thread(subject):
            return 0
        if load_acquire(word) != seen or not pause(awaited, INFINITY, purpose):
            return 0


# What the rank calls, with its clock stopped

def take_actions(deposit):
    """Return what has been noted. ``deposit(token)`` must return where large data went."""
    global notes, end_of_notes, outstanding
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
                data = deposit(note.token)
            envelope = PyBytes_FromStringAndSize(<char*>&note.envelope, sizeof(Envelope))
            dest = (<object>note.endpoint).rank
            actions.append(post + (dest, pattern, frame.length, envelope, data))
        elif note.verb == CANCEL:
            actions.append(post[:3])
        else:
            actions.append(post + (pattern if note.verb == RECEIVE else note.message,))
        outstanding += note.token and note.verb != CANCEL
        notes = note.next
        free(note)
    end_of_notes = &notes
    return actions


def deliver(uint64_t token, Endpoint sender, bytes envelope, data, fetch):
    """Fill a receive. For large data, ``fetch(token, *data)`` must do the copying."""
    cdef Transfer* transfer = <Transfer*>token
    cdef Envelope opened = open_envelope(envelope)
    transfer.serial = opened.serial
    protocol.accept(transfer, &sender.peer, &opened.frame)
    if opened.frame.length < DETACHED_BELOW:
        unpack(&transfer.data, 0, <bytes>data, transfer.data.size)
    else:
        fetch(token, *data)


def keep(uint64_t message, Endpoint sender, bytes envelope):
    """Let receives and probes find a message, whose data stays with the sequencer."""
    global unclaimed
    cdef Envelope opened = open_envelope(envelope)
    cdef Transfer* kept = <Transfer*>memset(allocate(sizeof(Transfer)), 0, sizeof(Transfer))
    kept.frame, kept.peer, kept.remote.token = opened.frame, &sender.peer, message
    unclaimed += 1
    stir()
    progress.enter()
    matching.keep(kept)
    announce()
    progress.leave()


def conclude(list completions):
    """This one wants the clock running, since collectives go on to copy and reduce."""
    global outstanding
    cdef uint64_t token
    for token, delivery in completions:
        (<Transfer*>token).cancelled = delivery is wire.CANCELLED
        outstanding -= 1
        stir()
        progress.enter()
        complete(<Transfer*>token)
        progress.leave()


cdef Envelope open_envelope(bytes envelope) noexcept:
    cdef Envelope opened
    memcpy(&opened, <char*>envelope, sizeof(Envelope))
    return opened
