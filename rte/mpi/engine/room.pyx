"""Memory for objects in transit.

Faulting in fresh pages costs more than the copy that fills them. So large blocks are huge pages,
and the latest one to be given back is kept for the next message.
"""

from libc.stdint cimport uint64_t
from libc.stdlib cimport free, malloc
from posix.mman cimport MADV_HUGEPAGE, madvise
from posix.stdlib cimport posix_memalign

from .system cimport exchange

cdef extern from "<malloc.h>" nogil:
    size_t malloc_usable_size(void* memory)

cdef enum:
    PAGE = 4096
    LARGE = 64 * 1024
    HUGE = 4 * 1024 * 1024  # holds at least one huge page, wherever it starts
    MOST_KEPT = 64 * 1024 * 1024

cdef uint64_t spare = 0


cdef void* take(int64_t size) noexcept nogil:
    """NULL means that there is not enough."""
    cdef void* memory
    if size <= LARGE:
        return malloc(max(size, 1))
    memory = <void*>exchange(&spare, 0)
    if size <= <int64_t>malloc_usable_size(memory) <= 2 * size:
        return memory
    free(memory)
    if posix_memalign(&memory, PAGE, size):
        return NULL
    if size >= HUGE:
        madvise(memory, size, MADV_HUGEPAGE)
    return memory


cdef void give_back(void* memory, int64_t size) noexcept nogil:
    if memory != NULL and LARGE < size <= MOST_KEPT:
        memory = <void*>exchange(&spare, <uint64_t>memory)
    free(memory)
