from libc.stdint cimport int32_t, int64_t, uint64_t

from .core cimport Peer
from .layout cimport Span
from .schedule cimport Kernel


cdef enum:
    NOBODY = -1
    MOST_ATTACHED = 65536

cdef struct Shared:         # all zeros is a valid start
    uint64_t busy           # held for a moment, round each use of the rest and each update
    int64_t holders         # of the lock; -1 if one has it alone
    int64_t first           # of those in the queue
    int64_t queued
    int64_t attached

cdef struct Extent:
    int64_t start
    int64_t end

cdef struct Guard:          # one process's pointers to a rank's shared state
    Shared* shared
    int32_t* queue          # twice the rank, plus one if it wants the lock alone
    int ranks
    Extent* extents         # NULL unless the window is dynamic

cdef enum Effect:
    NO_EFFECT, REPLACE, REDUCE, SWAP_IF_EQUAL

cdef struct Update:
    Effect effect
    Kernel kernel
    char* operand           # packed; for a swap, followed by the value to compare
    Span* before            # gets the old values, unless NULL


cdef int64_t size_of_guard(int ranks, bint dynamic) noexcept nogil
cdef Guard guard_at(char* memory, int ranks, bint dynamic) noexcept nogil

cdef bint lock_or_queue(Guard* guard, int rank, bint exclusive) noexcept nogil
cdef void unlock(Guard* guard) noexcept nogil
cdef int admit_next(Guard* guard) noexcept nogil

cdef bint attach(Guard* guard, Extent extent) noexcept nogil
cdef void detach(Guard* guard, int64_t start) noexcept nogil
cdef bint is_attached(Guard* guard, Extent wanted, bint has_gaps) noexcept nogil

cdef bint update(Guard* guard, Peer* owner, Span* target, Update* change) noexcept nogil
