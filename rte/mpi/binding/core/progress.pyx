"""Polling and waiting, and what Python does meanwhile: signal handlers, the status page, and the
steps that the engine cannot take itself.
"""

from cpython.exc cimport PyErr_CheckSignals

from rte.mpi.binding cimport engine
from rte.mpi.binding.core.endpoint cimport check_errno, plugins
from rte.mpi.binding.core.handle cimport FREE_THREADED
from rte.mpi.binding.engine cimport (
    PAGE_IN_HANDLERS, PAGE_IN_REPORT, PAGE_WAITING, WAIT_DONE, WAIT_IDLE, Frame, Peer,
    WaitOutcome, load_acquire,
)

from rte.mpi.binding.core import process

cdef extern from "Python.h":
    void* PyInterpreterState_Get()
    void* PyInterpreterState_ThreadHead(void* interpreter)
    void* PyThreadState_Next(void* thread)

cdef enum:
    TICKS_A_REPORT = 10
    MOST_UNMATCHED = 16

MOST_ON_LOAN = engine.MOST_ON_LOAN

cdef object introduce, describe


def start(int page_fd, size_t size, on_address_wanted, on_rest):
    """Make the engine ready.

    ``on_address_wanted(endpoint)`` must give that peer's address to its transport.
    ``on_rest(subject, call)`` returns the status page's report for a long wait, or None.
    """
    global introduce, describe
    introduce, describe = on_address_wanted, on_rest
    check_errno(engine.start(page_fd, size))


def wake():
    """Make every waiter look again, after Python has changed what one may be waiting for."""
    engine.wake()


def advance():
    """Move what can be moved without waiting."""
    poll()


def continue_in_background():
    """Have what is outstanding go on while the program computes."""
    engine.progress_in_background(0)


def wait_until(condition, subject=(), str call=""):
    """Move messages until ``condition()`` holds. It is asked after each completion or `wake`."""
    cdef uint64_t seen = load_acquire(&engine.events)
    while not condition():
        wait(&engine.events, seen, subject, call)
        seen = load_acquire(&engine.events)


def list_unmatched():
    """Up to 16 of ``(endpoint, tag)``: the user's messages that no receive has taken."""
    cdef Frame[MOST_UNMATCHED] frames
    cdef Peer* senders[MOST_UNMATCHED]
    cdef int count = engine.list_unexpected(frames, senders, MOST_UNMATCHED)
    listed = [(process.if_met(senders[i].number), frames[i].tag) for i in range(count)]
    return [each for each in listed if each[0]]


def is_out_of_credit():
    """Tell whether a sender waits because we hold all the unreceived messages that we may."""
    return engine.is_out_of_credit()


def write_report(bytes report):
    """Put a report on the status page, for the next rest to show."""
    engine.page_write_report(report, len(report))


def show_wait(subject, str call):
    """Show a wait that is not the engine's on the status page, until the next `write_report`."""
    cdef uint64_t never = 0
    if (report := describe(subject, call)) is not None:
        write_report(report)
        engine.page_show(&never, 0)


cdef int poll() except -1:
    if plugins.simulator != NULL:
        plugins.simulator.poll()
    elif engine.may_have_work():
        with nogil:
            engine.poll()
    return serve()


cdef void be_polite() noexcept:
    """After a test that found nothing: a polling loop must not starve the rank that it waits for."""
    if plugins.simulator != NULL:
        plugins.simulator.found_nothing()
    elif engine.polled_in_vain():
        with nogil:
            engine.yield_core()


cdef int serve() except -1:
    """Do what the engine cannot: look up a peer's address, or call a user's reduction."""
    cdef Peer* peer
    cdef void* reducing
    while load_acquire(&engine.needs_caller):
        if (peer := engine.next_unknown_peer()) != NULL:
            try:
                if wanted := process.if_met(peer.number):
                    introduce(wanted)
            except BaseException:  # as from a signal handler; the address is still wanted
                engine.connect(peer)
                raise
        elif (reducing := engine.next_reduction()) != NULL:
            (<object>reducing).reduce_in_python()
    return 0


cdef int wait(uint64_t* word, uint64_t seen, object subject, str call) except -1:
    """Move messages until `word` is no longer `seen`."""
    cdef double idle_since = 0
    cdef WaitOutcome outcome
    cdef unsigned ticks = 0
    cdef bytes shown = None  # only the wait that is on the page may say what it runs
    if plugins.simulator != NULL:
        plugins.simulator.wait(word, seen, (subject, call))
    elif load_acquire(word) == seen and is_only_thread() and engine.spin(word, seen):
        return serve()  # to let go of the GIL and take it again costs a tenth of a short wait
    try:
        while True:
            serve()
            if load_acquire(word) != seen:
                return 0
            with nogil:
                outcome = engine.wait(word, seen, &idle_since)
            if outcome == WAIT_DONE:
                return 0
            if shown is None:
                PyErr_CheckSignals()
            else:
                run_handlers()
            if outcome != WAIT_IDLE:
                continue
            if ticks % TICKS_A_REPORT == 0 or (shown is not None and not engine.page_is_shown()):
                shown = renew_report(word, seen, subject, call, shown)
            ticks += 1
    finally:
        if shown is not None:
            engine.page_hide()


cdef inline bint is_only_thread() noexcept:
    if FREE_THREADED:  # the list of threads may change as we read it
        return False
    return PyThreadState_Next(PyInterpreterState_ThreadHead(PyInterpreterState_Get())) == NULL


cdef bytes renew_report(uint64_t* word, uint64_t seen, object subject, str call, bytes shown):
    if shown is not None:
        engine.page_set_activity(PAGE_IN_REPORT)
    cdef bytes report = describe(subject, call)
    if report is not None and (report != shown or not engine.page_is_shown()):
        write_report(report)
        engine.page_show(word, seen)
    elif report is None and shown is not None:
        engine.page_hide()
    if shown is not None:
        engine.page_set_activity(PAGE_WAITING)
    return report


cdef int run_handlers() except -1:
    """A signal handler may send, so the status page must tell that one is running."""
    engine.page_set_activity(PAGE_IN_HANDLERS)
    try:
        PyErr_CheckSignals()
    except BaseException:
        engine.page_hide()
        raise
    finally:
        engine.page_set_activity(PAGE_WAITING)
    return 0
