"""What guards one rank's part of a window: its lock, its attached memory, and atomic updates.

The state is in memory that the host's ranks share. Each works on it directly, and the owner does so
for ranks of other hosts. Nobody waits for the lock here: whoever lets a rank in tells it so.
"""

from libc.stdlib cimport free
from libc.string cimport memcmp, memcpy

from . cimport ring
from . cimport system as linux
from .core cimport allocate
from .layout cimport pack, unpack
from .system cimport cpu_relax, load_relaxed, store_release, swap_if_equal

cdef enum:
    APART = 128
    SPINS = 100


cdef inline int64_t end_of_queue(int ranks) noexcept nogil:
    return (sizeof(Shared) + ranks * sizeof(int32_t) + APART - 1) // APART * APART


cdef int64_t size_of_guard(int ranks, bint dynamic) noexcept nogil:
    return end_of_queue(ranks) + dynamic * MOST_ATTACHED * sizeof(Extent)


cdef Guard guard_at(char* memory, int ranks, bint dynamic) noexcept nogil:
    cdef char* extents = memory + end_of_queue(ranks) if dynamic else NULL
    return Guard(<Shared*>memory, <int32_t*>(memory + sizeof(Shared)), ranks, <Extent*>extents)


cdef Shared* enter(Guard* guard) noexcept nogil:
    cdef unsigned spins = 0
    while load_relaxed(&guard.shared.busy) or not swap_if_equal(&guard.shared.busy, 0, 1):
        spins += 1
        if spins < SPINS:
            cpu_relax()
        else:
            linux.sched_yield()
    return guard.shared


cdef inline void leave(Guard* guard) noexcept nogil:
    store_release(&guard.shared.busy, 0)


# The lock of passive epochs. First come, first served, so that readers cannot starve a writer.

cdef bint try_lock(Shared* shared, bint exclusive) noexcept nogil:
    if shared.holders < 0 or (exclusive and shared.holders):
        return False
    shared.holders += -1 if exclusive else 1
    return True


cdef bint lock_or_queue(Guard* guard, int rank, bint exclusive) noexcept nogil:
    """Tell whether the rank got the lock at once."""
    cdef Shared* shared = enter(guard)
    cdef bint locked = not shared.queued and try_lock(shared, exclusive)
    if not locked:
        guard.queue[(shared.first + shared.queued) % guard.ranks] = 2 * rank + exclusive
        shared.queued += 1
    leave(guard)
    return locked


cdef void unlock(Guard* guard) noexcept nogil:
    """The caller must go on to `admit_next` until nobody is left."""
    cdef Shared* shared = enter(guard)
    shared.holders = max(shared.holders - 1, 0)
    leave(guard)


cdef int admit_next(Guard* guard) noexcept nogil:
    """Give the lock to the first in the queue if it can have it, and return its rank."""
    cdef Shared* shared = enter(guard)
    cdef int rank = NOBODY, wish = guard.queue[shared.first]
    if shared.queued and try_lock(shared, wish % 2):
        rank = wish // 2
        shared.first = (shared.first + 1) % guard.ranks
        shared.queued -= 1
    leave(guard)
    return rank


# The memory of a dynamic window

cdef bint attach(Guard* guard, Extent extent) noexcept nogil:
    cdef Shared* shared = enter(guard)
    cdef bint fits = shared.attached < MOST_ATTACHED
    if fits:
        guard.extents[shared.attached] = extent
        shared.attached += 1
    leave(guard)
    return fits


cdef void detach(Guard* guard, int64_t start) noexcept nogil:
    cdef Shared* shared = enter(guard)
    cdef int64_t i
    for i in range(shared.attached):
        if guard.extents[i].start == start:
            shared.attached -= 1
            guard.extents[i] = guard.extents[shared.attached]
            break
    leave(guard)


cdef bint is_attached(Guard* guard, Extent wanted, bint has_gaps) noexcept nogil:
    """A datatype with gaps may reach from one attached piece into another."""
    cdef Shared* shared = enter(guard)
    cdef Extent* extent = guard.extents + shared.attached
    cdef bint starts = False, ends = False
    while extent != guard.extents and not (starts and ends):
        extent -= 1
        starts = (starts and has_gaps) or extent.start <= wanted.start < extent.end
        ends = (ends and has_gaps) or extent.start < wanted.end <= extent.end
    leave(guard)
    return starts and ends


# Accumulation

cdef bint update(Guard* guard, Peer* owner, Span* target, Update* change) noexcept nogil:
    """Change the target atomically, or return False if the kernel denies us its memory.

    With an `owner`, the target is contiguous and in that process; otherwise it is in ours.
    """
    cdef int64_t size = target.size
    cdef bint in_place = owner == NULL and target.shape == NULL, reached = True
    cdef char* values = target.base if in_place else <char*>allocate(size)
    enter(guard)
    if owner != NULL:
        reached = ring.copy_across(owner, values, <uint64_t>target.base, size, False)
    elif not in_place:
        pack(target, 0, values, size)
    if reached and apply(change, values, size):
        if owner != NULL:
            reached = ring.copy_across(owner, values, <uint64_t>target.base, size, True)
        elif not in_place:
            unpack(target, 0, values, size)
    leave(guard)
    if not in_place:
        free(values)
    return reached


cdef bint apply(Update* change, char* values, int64_t size) noexcept nogil:
    """Tell whether the values have changed."""
    if change.before != NULL:
        unpack(change.before, 0, values, size)
    if change.effect == NO_EFFECT or (
        change.effect == SWAP_IF_EQUAL and memcmp(values, change.operand + size, size)
    ):
        return False
    if change.effect == REDUCE:
        change.kernel(values, change.operand, values, size)
    else:
        memcpy(values, change.operand, size)
    return True
