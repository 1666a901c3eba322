# cython: infer_types=True
"""Ordered sets of processes, at four bytes a member."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.slice cimport PySlice_GetIndicesEx
from libc.stdint cimport int32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy

from rte.mpi.binding cimport collective
from rte.mpi.binding.core.endpoint cimport Endpoint

from rte.mpi.binding.core import process


@cython.final
cdef class RankMap:
    """RankMap(processes): the members of a group or communicator, in order of rank.

    It reads like a tuple of `Process`. Iterating makes an object for each member, which the
    methods avoid.
    """

    def __init__(self, processes):
        cdef list listed = list(processes)
        self.members = new_members(len(listed))
        for rank in range(self.members.count):
            self.members.numbers[rank] = (<Endpoint?>listed[rank]).peer.number

    def __dealloc__(self):
        collective.members_release(self.members)
        free(self.places)

    def __len__(self):
        return self.members.count

    def __getitem__(self, where):
        if type(where) is slice:
            return sliced(self, where)
        return process.numbered(number_at(self, where))

    def __iter__(self):
        for rank in range(self.members.count):
            yield process.numbered(self.members.numbers[rank])

    def __contains__(self, Endpoint member not None):
        return self.find(member) is not None

    def __add__(self, RankMap other not None):
        cdef int32_t count = self.members.count
        cdef RankMap joined = unfilled(count + other.members.count)
        memcpy(joined.members.numbers, self.members.numbers, bytes_of(self))
        memcpy(joined.members.numbers + count, other.members.numbers, bytes_of(other))
        return joined

    def __eq__(self, other):
        return self is other or (
            type(other) is RankMap
            and bytes_of(self) == bytes_of(other)
            and not memcmp(self.members.numbers, (<RankMap>other).members.numbers, bytes_of(self))
        )

    def __hash__(self):
        cdef uint64_t mixed = 0xCBF29CE484222325ULL  # FNV-1a
        if not self.hash:
            for rank in range(self.members.count):
                mixed = (mixed ^ <uint64_t>self.members.numbers[rank]) * 0x100000001B3ULL
            self.hash = mixed >> 1
        return self.hash

    cpdef find(self, Endpoint member):
        """Its rank, or None."""
        cdef int32_t number = member.peer.number
        for rank in range(self.members.count):
            if self.members.numbers[rank] == number:
                return rank
        return None

    def index(self, Endpoint member not None):
        if (rank := self.find(member)) is None:
            raise ValueError("the process is not a member")
        return rank

    cpdef RankMap at(self, ranks):
        """The members of these ranks, in this order."""
        cdef tuple listed = tuple(ranks)
        cdef RankMap chosen = unfilled(len(listed))
        for i in range(len(listed)):
            chosen.members.numbers[i] = number_at(self, listed[i])
        return chosen

    def ranks_in(self, RankMap other not None):
        return [
            None if (found := other.rank_of(self.members.numbers[rank])) < 0 else found
            for rank in range(self.members.count)
        ]

    def shared_with(self, RankMap other not None):
        return self.selection(other, True)

    def without(self, RankMap other not None):
        return self.selection(other, False)

    @property
    def has_other_jobs(self):
        cdef int32_t job_size = len(process.hosts)
        for rank in range(self.members.count):
            if self.members.numbers[rank] >= job_size:
                return True
        return False

    def identities(self):
        """Each member's job and rank there, which mean the same in every process."""
        own_job, job_size = process.me.job, len(process.hosts)
        for rank in range(self.members.count):
            if (number := self.members.numbers[rank]) < job_size:
                yield own_job, number
            else:
                yield (member := process.numbered(number)).job, member.rank

    def packed_hosts(self):
        """Each member's host as a C int.

        All members must agree on them, and no job knows another's hosts. So where any member is
        of another job, each counts as alone on a host.
        """
        cdef bytes of_job = process.hosts.tobytes()
        cdef const int32_t* known = <int32_t*><char*>of_job
        cdef bytes packed = PyBytes_FromStringAndSize(NULL, bytes_of(self))
        cdef int32_t* hosts = <int32_t*><char*>packed
        cdef bint are_known = not self.has_other_jobs
        for rank in range(self.members.count):
            hosts[rank] = known[self.members.numbers[rank]] if are_known else rank
        return packed

    cdef int rank_of(self, int32_t number) except -2:
        """-1 for a process that is no member."""
        if number < self.members.count and self.members.numbers[number] == number:
            return number  # so the world needs no table
        with cython.critical_section(self):
            if self.places == NULL:
                fill_places(self)
        return self.places[number] - 1 if number < self.place_count else -1

    cdef RankMap selection(self, RankMap other, bint is_in_other):
        cdef RankMap chosen = unfilled(self.members.count)
        cdef int32_t count = 0
        for rank in range(self.members.count):
            chosen.members.numbers[count] = self.members.numbers[rank]
            count += (other.rank_of(self.members.numbers[rank]) >= 0) == is_in_other
        chosen.members.count = count
        return chosen


cdef Members* new_members(int32_t count) except NULL:
    cdef Members* members = collective.members_new(count)
    if members == NULL:
        raise MemoryError
    return members


cdef RankMap unfilled(int32_t count):
    cdef RankMap made = RankMap.__new__(RankMap)
    made.members = new_members(count)
    return made


cdef RankMap sliced(RankMap whole, slice where):
    cdef Py_ssize_t start, stop, step, count
    PySlice_GetIndicesEx(where, whole.members.count, &start, &stop, &step, &count)
    if step == 1 and count == whole.members.count:
        return whole
    cdef RankMap part = unfilled(count)
    for i in range(count):
        part.members.numbers[i] = whole.members.numbers[start + i * step]
    return part


cdef inline size_t bytes_of(RankMap it) noexcept:
    return it.members.count * sizeof(int32_t)


cdef inline int32_t number_at(RankMap it, Py_ssize_t rank) except -1:
    if not 0 <= rank < it.members.count:
        raise IndexError(f"rank {rank} is not among {it.members.count}")
    return it.members.numbers[rank]


cdef int fill_places(RankMap it) except -1:
    cdef int32_t highest = 0
    for rank in range(it.members.count):
        highest = max(highest, it.members.numbers[rank])
    cdef int32_t* places = <int32_t*>calloc(highest + 1, sizeof(int32_t))
    if places == NULL:
        raise MemoryError
    for rank in range(it.members.count):
        places[it.members.numbers[rank]] = rank + 1
    it.place_count, it.places = highest + 1, places
    return 0


cdef RankMap own_job = None
cdef object own_job_lock = object()


def world():
    global own_job
    cdef RankMap everyone
    if not own_job:  # it is empty if it was asked for before Init
        everyone = unfilled(len(process.hosts))
        for rank in range(everyone.members.count):
            everyone.members.numbers[rank] = rank
        with cython.critical_section(own_job_lock):
            if not own_job:
                own_job = everyone
    return own_job


NOBODY = RankMap(())
