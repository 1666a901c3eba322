"""A rank's simulated clock. It runs with the rank's CPU time, and stops during a pause or a hold.

Other ranks and the sequencer use the core during a pause, so what runs next is several times slower
than in a real run. That is why MPI's own code runs under a hold, and a warm-up follows it.
"""

from posix.time cimport CLOCK_PROCESS_CPUTIME_ID, clock_gettime, timespec

from rte.mpi.binding cimport engine
from rte.sim.wire cimport LONGEST

from rte.sim.rank import warm_up

cdef extern from "<pythread.h>" nogil:
    unsigned long PyThread_get_thread_ident()

cdef enum:
    FREE_LOOKS = 1000       # in a row; then it is a loop that must end

cdef double WTIME = 1e-8    # what a look at the clock takes
POLL = 1e-6

cdef unsigned long own_thread
cdef int holds = 0          # calls and waits under way
cdef bint is_cold = False   # it has paused since the last warm-up


def install(double seconds_a_second):
    global own_thread
    watch.scale, own_thread = seconds_a_second, PyThread_get_thread_ident()
    engine.simulate_clock(nanoseconds)


cpdef bint is_own_thread() noexcept nogil:
    return PyThread_get_thread_ident() == own_thread


cpdef void start(double time) noexcept:
    watch.reading, watch.running = time, True
    if watch.scale and not holds:
        watch.mark = cpu_time()


cdef double now() noexcept nogil:
    if watch.running and watch.scale and not holds:
        return watch.reading + (cpu_time() - watch.mark) * watch.scale
    return watch.reading


def hold():
    """CPU time does not count until the matching `release`."""
    if is_timed():
        set_holds(holds + 1)


def release(bint to_python=True):
    """Warming up the interpreter would do a C program no good."""
    if is_timed():
        try:
            if holds == 1 and to_python:
                get_warm()
        finally:
            set_holds(holds - 1)


def compute(function, *arguments, bint in_python=True):
    """Call a function whose CPU time counts, even under a hold."""
    cdef int before = holds
    if not (before and is_timed()):
        return function(*arguments)
    if in_python:
        get_warm()
    set_holds(0)
    try:
        return function(*arguments)
    finally:
        set_holds(before)


def note_pause():
    global is_cold
    is_cold = True


cdef inline bint is_timed() noexcept:
    return watch.scale != 0 and is_own_thread()


cdef void set_holds(int count) noexcept:
    global holds
    watch.reading, holds = now(), count
    if not holds:
        watch.mark = cpu_time()


cdef int get_warm() except -1:
    global is_cold
    if is_cold:
        is_cold = False
        warm_up.run()
        cpu_time()  # part of the next reading counts, so it must be warm too
    return 0


def spend(double seconds):
    if not watch.reading + seconds <= LONGEST:
        raise OverflowError(
            f"this cost takes simulated time past the limit of {<double>LONGEST:g} s"
        )
    watch.reading += seconds
    stir()


def wtime():
    cdef double time = now()
    look(WTIME)
    watch.was_read = True
    return time


cdef void look(double cost) noexcept:
    """Where CPU time does not count, only this can end a loop that keeps finding the same."""
    watch.looks += 1
    watch.reading += POLL if watch.looks > FREE_LOOKS and not watch.scale else cost


cdef int64_t nanoseconds() noexcept nogil:
    return <int64_t>(now() * 1e9 + 0.5)


cdef double cpu_time() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time)
    return time.tv_sec + time.tv_nsec * 1e-9
