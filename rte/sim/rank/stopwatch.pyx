"""A rank's simulated clock. It runs with the rank's CPU time, and stops during a pause."""

from posix.time cimport CLOCK_PROCESS_CPUTIME_ID, clock_gettime, timespec

from rte.mpi.binding cimport engine
from rte.sim.wire cimport LONGEST

cdef extern from "<pythread.h>" nogil:
    unsigned long PyThread_get_thread_ident()

cdef enum:
    FREE_LOOKS = 1000       # in a row; then it is a loop that must end

cdef double WTIME = 1e-8    # what a look at the clock takes
POLL = 1e-6

cdef unsigned long own_thread
cdef int holds = 0          # calls of the C library under way


def install(double seconds_a_second):
    global own_thread
    watch.scale, own_thread = seconds_a_second, PyThread_get_thread_ident()
    engine.simulate_clock(nanoseconds)


cpdef bint is_own_thread() noexcept nogil:
    return PyThread_get_thread_ident() == own_thread


cpdef void start(double time) noexcept:
    watch.reading, watch.mark, watch.running = time, cpu_time() if watch.scale else 0, True


cdef double now() noexcept nogil:
    if watch.running and watch.scale and not holds:
        return watch.reading + (cpu_time() - watch.mark) * watch.scale
    return watch.reading


def hold():
    """CPU time does not count until the matching `release`."""
    global holds
    if watch.scale and is_own_thread():
        watch.reading = now()
        holds += 1


def release():
    global holds
    if watch.scale and is_own_thread():
        holds -= 1
        watch.mark = cpu_time()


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
