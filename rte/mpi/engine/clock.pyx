"""The one clock that Wtime and all tools read. The engine's own timeouts never do."""

from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

cdef Source simulated = NULL


cdef int64_t read() noexcept nogil:
    """Nanoseconds. A reading must have no effect, since tools take as many as they like."""
    cdef timespec time
    if simulated != NULL:
        return simulated()
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec * 1_000_000_000 + time.tv_nsec


cdef void simulate(Source replacement) noexcept:
    """From now on read a clock that all ranks share, and that starts at 0."""
    global simulated
    simulated = replacement


def nanoseconds():
    return read()


def seconds():
    return read() / 1e9


def is_simulated():
    return simulated != NULL
