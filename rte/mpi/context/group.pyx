"""Groups: ordered sets of processes."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int64_t

from rte.mpi.binding.core.handle cimport Handle, destroy, handle_of, state_in
from rte.mpi.binding.core.rank_map cimport RankMap

from _operator import index

from rte.mpi.base.constants import (
    ERR_ARG, ERR_GROUP, ERR_RANK, IDENT, PROC_NULL, SIMILAR, UNDEFINED, UNEQUAL,
)
from rte.mpi.base.errors import error
from rte.mpi.binding.core import process, rank_map
from rte.mpi.binding.core.handle import predefine


@cython.final
cdef class Members:
    """What a Group handle refers to."""

    cdef RankMap processes


cdef Members NOBODY = Members()
NOBODY.processes = rank_map.NOBODY


cdef class Group(Handle):
    """An ordered set of processes."""

    _kind = "GROUP"

    @classmethod
    def _having(cls, processes):
        return group_of(cls, processes)

    def Get_size(self):
        """Return the number of processes."""
        return len(members_of(self))

    def Get_rank(self):
        """Return this process's rank in the group, or UNDEFINED."""
        rank = members_of(self).find(process.me) if members_of(self) else None
        return UNDEFINED if rank is None else rank

    size = property(Get_size, doc="The number of processes.")
    rank = property(Get_rank, doc="This process's rank in the group, or UNDEFINED.")

    def Translate_ranks(self, ranks=None, group=None):
        """Return the ranks that these processes (all by default) have in `group` (the world's)."""
        members = members_of(self)
        cdef RankMap others = rank_map.world() if group is None else members_of(group)
        return [
            PROC_NULL if rank == PROC_NULL else translated(rank, members, others)
            for rank in (range(len(members)) if ranks is None else ranks)
        ]

    def Compare(self, group):
        """Return IDENT for the same members and order, SIMILAR for another order, or UNEQUAL."""
        return compare(members_of(self), members_of(group))

    def Dup(self):
        """Return a copy."""
        return self._having(members_of(self))

    @classmethod
    def Union(cls, group1, group2):
        """Return the members of the first group, and then the others of the second."""
        first = members_of(group1)
        return cls._having(first + members_of(group2).without(first))

    @classmethod
    def Intersection(cls, group1, group2):
        """Return the members of the first group that are in the second."""
        return cls._having(members_of(group1).shared_with(members_of(group2)))

    @classmethod
    def Intersect(cls, group1, group2):
        """The same as Intersection."""
        return cls.Intersection(group1, group2)

    @classmethod
    def Difference(cls, group1, group2):
        """Return the members of the first group that are not in the second."""
        return cls._having(members_of(group1).without(members_of(group2)))

    def Incl(self, ranks):
        """Return these members, in this order."""
        members = members_of(self)
        cdef dict chosen = {}
        for rank in ranks:
            if (rank := checked(rank, members)) in chosen:
                raise error(ERR_RANK, f"rank {rank} is listed twice")
            chosen[rank] = None
        return group_of(type(self), members.at(chosen))

    def Excl(self, ranks):
        """Return all members but these."""
        return self.Difference(self, self.Incl(ranks))

    def Range_incl(self, ranks):
        """Like Incl, for ranges ``(first, last, stride)`` that include their last."""
        return self.Incl(expand(ranks))

    def Range_excl(self, ranks):
        """Like Excl, for ranges ``(first, last, stride)`` that include their last."""
        return self.Excl(expand(ranks))

    @classmethod
    def Create_from_session_pset(cls, session, pset_name):
        """Return the group of a session's process set."""
        return cls(session.Create_group(pset_name))

    def Free(self):
        """Give up the group."""
        if state_of(self) is NOBODY:
            self._release()
        else:
            destroy(self)


cdef Members members_in(RankMap processes):
    if not processes:
        return NOBODY
    cdef Members members = Members.__new__(Members)
    members.processes = processes
    return members


cdef Group group_of(type cls, RankMap processes):
    return handle_of(cls, members_in(processes))


cdef Members state_of(object group):
    if not isinstance(group, Group):
        raise error(ERR_GROUP, f"{group!r} is not a group", TypeError)
    return state_in(<Handle>group) if state_in(<Handle>group) is not None else group._live()


cpdef RankMap members_of(group):
    return state_of(group).processes


def compare(RankMap first, RankMap second):
    if first == second:
        return IDENT
    return SIMILAR if len(first) == len(second) and not first.without(second) else UNEQUAL


cdef object checked(object rank, RankMap members):
    if type(rank) is not int:
        rank = index(rank)
    if not 0 <= rank < members.members.count:
        raise error(ERR_RANK, f"rank {rank} is not in a group of {len(members)}")
    return rank


cdef object translated(object rank, RankMap members, RankMap others):
    cdef int found = others.rank_of(members.members.numbers[<int>checked(rank, members)])
    return UNDEFINED if found < 0 else found


def expand(ranges):
    for first, last, stride in ranges:
        if stride == 0 or (last - first) * stride < 0:
            raise error(ERR_ARG, f"a stride of {stride} does not lead from {first} to {last}")
        yield from range(first, last + (1 if stride > 0 else -1), stride)


# Split

cdef struct Wish:
    int64_t color, key


def split_wish(int64_t color, int64_t key):
    """What a rank tells the others."""
    cdef Wish wish = Wish(color, key)
    return PyBytes_FromStringAndSize(<char*>&wish, sizeof(Wish))


def members_of_color(RankMap members, bytes wishes, int64_t color):
    """In order of key, and then of rank. `wishes` has each member's `split_wish` in turn."""
    cdef const Wish* wish = <const Wish*><char*>wishes
    cdef Py_ssize_t rank
    cdef list chosen = []
    for rank in range(len(wishes) // <Py_ssize_t>sizeof(Wish)):
        if wish[rank].color == color:
            chosen.append((wish[rank].key, rank))
    chosen.sort()
    return members.at([rank for _, rank in chosen])


GROUP_NULL = predefine("GROUP_NULL", Group())
GROUP_EMPTY = predefine("GROUP_EMPTY", Group._of(NOBODY))
