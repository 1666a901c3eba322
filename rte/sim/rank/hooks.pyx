"""Stands in for the engine's transports. A rank runs ahead until it polls, waits or sleeps; then it
pauses: it takes its actions to the sequencer, and brings back what has happened meanwhile.
"""

import _thread

from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint64_t
from posix.unistd cimport getpid

from rte.mpi.binding cimport engine
from rte.mpi.binding.core cimport progress
from rte.mpi.binding.core.endpoint cimport SimulatorHooks, plugins
from rte.mpi.binding.engine cimport load_acquire
from rte.mpi.binding.requests.operation cimport Operation
from rte.mpi.binding.requests.p2p_request cimport PointToPointRequest
from rte.sim cimport wire
from rte.sim.rank cimport actions, stopwatch
from rte.sim.rank.actions cimport tally
from rte.sim.rank.stopwatch cimport POLL, is_own_thread, now, watch
from rte.sim.wire cimport ANYTHING, FINISH, IDLY, NOTHING, PAUSE, TURN

from rte.mpi.binding.core.progress import show_wait, write_report
from rte.mpi.runtime import diagnosis
from rte.sim.rank import limits
from rte.sim.rank.stopwatch import compute, hold, note_pause, release

cdef enum:
    MOST_UNTOLD = 4096      # pauses in a row that the sequencer does not hear of
    SOON = 1000             # milliseconds; a longer wait goes on the status page
    WORTH_TIMING = 65536    # bytes; to copy or reduce fewer takes less than the code around it

cdef double SPINNING = 1e-5  # a rank that polls again this soon has nothing else to do
cdef double HASTE = 0.02    # the part of its wait so far that an idle rank may skip at once
cdef str STRANDED = "a wait that only a thread or a timer could end"

cdef engine.Simulator transports
cdef SimulatorHooks hooks
cdef int connection, pid
cdef object store
cdef tuple world
cdef str obstacle = ""      # why it cannot pause
cdef double horizon = 0
cdef int64_t untold = 0
cdef double first_poll = 0, last_poll = 0  # of the fruitless ones


def install(int sequencer, own_store, tuple members):
    global connection, pid, store, world
    connection, pid, store, world = sequencer, getpid(), own_store, members
    transports.send, transports.receive = actions.send, actions.receive
    transports.cancel = actions.cancel
    hooks.poll, hooks.found_nothing, hooks.wait = poll, found_nothing, wait
    engine.simulate(&transports)
    plugins.simulator = &hooks


def can_pause():
    return not obstacle and is_own_thread() and getpid() == pid


def sleep(double seconds):
    watch.looks = 0
    pause(NOTHING, max(seconds, POLL))


def catch_up():
    pause(NOTHING, 0)


def take_turn():
    stopwatch.look(0)
    pause(TURN, 0)


def finish():
    """It awaits no answer, since a rank that fails must not wait for the others."""
    global obstacle
    if not obstacle:
        hand_in((now(), FINISH))
    obstacle = "communicating after the end of the program"
    if what := take_refusal():
        limits.abort(what)


# What the engine calls

cdef int poll() except -1:
    """A rank that spins is let sleep until there is news, for a POLL longer after each round.

    One that never looks at the clock cannot oversleep, and so its sleep may grow faster. But it may
    be at work, in very small steps, and so it sleeps only while there is something to wait for.
    """
    global last_poll
    cdef double lapses = (now() - last_poll) / (SPINNING * max(watch.scale, 1))
    if lapses > 1:  # a few may come from caches that went cold during the last pause
        watch.fruitless = max(watch.fruitless - 2, 0) if lapses < 5 else 0
    stopwatch.look(0)
    cdef int64_t polls_a_round = tally.outstanding + (len(world) if tally.unclaimed else 0)
    cdef int64_t rounds = watch.fruitless // max(polls_a_round, 1)
    if watch.was_read or not rounds:
        pause(ANYTHING, POLL * rounds)
    else:
        pause(IDLY, max(POLL * rounds, HASTE * (last_poll - first_poll)))
    last_poll = now()
    return 0


cdef void found_nothing() noexcept:
    global first_poll, last_poll
    watch.reading += POLL
    last_poll += POLL
    if not watch.fruitless:
        first_poll, watch.was_read = last_poll, False
    watch.looks, watch.fruitless = 0, watch.fruitless + 1


cdef int wait(uint64_t* word, uint64_t seen, object purpose) except -1:
    """`purpose` is the wait's subject and the name of the call.

    The word of a send or a receive is the start of its Transfer, and so its token. No word means
    that each of some operations is about to be awaited. One pause serves for all.
    """
    hold()
    try:
        return pause_until(word, seen, purpose)
    finally:
        release()


cdef int pause_until(uint64_t* word, uint64_t seen, object purpose) except -1:
    if word == NULL:
        tokens = {
            <uint64_t>(<Operation>each).done
            for each in purpose[0]
            if type(each) is PointToPointRequest and not (<Operation>each).is_done()
        }
        progress.serve()
        return len(tokens) > 1 and pause(tokens, INFINITY, purpose)
    cdef object awaited = <object>ANYTHING if word == &engine.events else {<uint64_t>word}
    while True:
        progress.serve()
        if word == &engine.events and _thread._count() and is_for_a_thread(purpose[0]):
            return 0
        if load_acquire(word) != seen or not pause(awaited, INFINITY, purpose):
            return 0


cdef bint is_for_a_thread(object subject) except -1:
    """Such a wait, as for a generalized request, is real and takes no simulated time."""
    limits.check_thread()
    operations = diagnosis.operations_in(subject)
    return bool(operations) and not any([operation.waits() for operation in operations])


# A pause

cdef bint pause(object awaited, double seconds, tuple purpose=None) except -1:
    """Let the others run. False means that nothing in the simulation can end the pause."""
    global obstacle, untold
    cdef double moment = now(), skip = 0 if horizon == INFINITY and awaited == IDLY else seconds
    if not is_own_thread():
        limits.check_thread()
    if obstacle is STRANDED and seconds == INFINITY:
        return False
    if what := take_refusal() or obstacle:
        raise limits.refusal(what)
    if moment + skip < horizon and not tally.has_notes and untold < MOST_UNTOLD:
        watch.reading += skip
        untold += 1
        return True

    obstacle = "communicating in a signal handler, or after one has ended a wait"
    hand_in((moment, PAUSE, awaited, seconds))
    hold()
    try:
        return resume(await_answer(purpose))
    finally:
        release()


cdef tuple await_answer(tuple purpose):
    note_pause()
    if purpose is None or wire.is_readable_within(connection, SOON):
        return wire.read(connection)
    show_wait(*purpose)
    try:
        return wire.read(connection)
    finally:
        write_report(b"")


cdef int hand_in(tuple last) except -1:
    watch.reading, watch.running = last[0], False
    script = actions.take(store)
    script.append(last)
    return wire.write(connection, script)


cdef bint resume(tuple answer) except -1:
    global horizon, obstacle, untold
    cdef double moment
    moment, horizon, completions, arrivals = answer
    for token, delivery in completions:
        if delivery:
            sender, envelope, data = delivery
            actions.deliver(token, world[sender], envelope, data, store)
    for message, sender, envelope in arrivals:
        actions.keep(message, world[sender], envelope)
    obstacle, untold = "" if moment < INFINITY else STRANDED, 0
    if moment < INFINITY:
        stopwatch.start(moment)
    if collective_bytes(completions) < WORTH_TIMING:
        conclude(completions)
    else:
        compute(conclude, completions, in_python=False)
    return moment < INFINITY


cdef int64_t collective_bytes(list completions) except -1:
    """A collective goes on to copy and reduce about as much as its last round has moved."""
    cdef int64_t total = 0
    for token, _ in completions:
        transfer = <engine.Transfer*><uint64_t>token
        if transfer.completion != NULL:
            total += transfer.data.size
    return total


def conclude(list completions):
    for token, delivery in completions:
        actions.conclude(token, delivery is False)


cdef str take_refusal():
    what, tally.refused = tally.refused.decode() if tally.refused != NULL else "", NULL
    return what
