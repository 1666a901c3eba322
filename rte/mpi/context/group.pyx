"""Groups: ordered sets of processes."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int64_t

from rte.mpi.binding.core.handle cimport Handle, destroy, handle_of, state_in

from _operator import index

from rte.mpi.base.constants import (
    ERR_ARG, ERR_GROUP, ERR_RANK, IDENT, PROC_NULL, SIMILAR, UNDEFINED, UNEQUAL,
)
from rte.mpi.base.errors import error
from rte.mpi.binding.core import process
from rte.mpi.binding.core.handle import predefine


@cython.final
cdef class Members:
    """What a Group handle refers to."""

    cdef tuple processes
    cdef dict rank_of   # made on first use

    cdef dict ranks(self):
        if self.rank_of is None:
            self.rank_of = {member: rank for rank, member in enumerate(self.processes)}
        return self.rank_of


cdef Members NOBODY = Members()
NOBODY.processes = ()


cdef class Group(Handle):
    """An ordered set of processes."""

    _kind = "GROUP"

    @classmethod
    def _having(cls, processes):
        return group_of(cls, tuple(processes))

    def Get_size(self):
        """Return the number of processes."""
        return len(members_of(self))

    def Get_rank(self):
        """Return this process's rank in the group, or UNDEFINED."""
        return state_of(self).ranks().get(process.me, UNDEFINED) if members_of(self) else UNDEFINED

    size = property(Get_size, doc="The number of processes.")
    rank = property(Get_rank, doc="This process's rank in the group, or UNDEFINED.")

    def Translate_ranks(self, ranks=None, group=None):
        """Return the ranks that these processes (all by default) have in `group` (the world's)."""
        members = members_of(self)
        rank_of = (members_in(process.world) if group is None else state_of(group)).ranks()
        return [
            PROC_NULL if rank == PROC_NULL else rank_of.get(member_at(members, rank), UNDEFINED)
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
        return cls._having(dict.fromkeys(members_of(group1) + members_of(group2)))

    @classmethod
    def Intersection(cls, group1, group2):
        """Return the members of the first group that are in the second."""
        second = set(members_of(group2))
        return cls._having([member for member in members_of(group1) if member in second])

    @classmethod
    def Intersect(cls, group1, group2):
        """The same as Intersection."""
        return cls.Intersection(group1, group2)

    @classmethod
    def Difference(cls, group1, group2):
        """Return the members of the first group that are not in the second."""
        second = set(members_of(group2))
        return cls._having([member for member in members_of(group1) if member not in second])

    def Incl(self, ranks):
        """Return these members, in this order."""
        members = members_of(self)
        cdef dict chosen = {}
        for rank in ranks:
            if (member := member_at(members, rank)) in chosen:
                raise error(ERR_RANK, f"rank {rank} is listed twice")
            chosen[member] = None
        return group_of(type(self), tuple(chosen))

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


cdef Members members_in(tuple processes):
    if not processes:
        return NOBODY
    cdef Members members = Members.__new__(Members)
    members.processes = processes
    return members


cdef Group group_of(type cls, tuple processes):
    return handle_of(cls, members_in(processes))


cdef Members state_of(object group):
    if not isinstance(group, Group):
        raise error(ERR_GROUP, f"{group!r} is not a group", TypeError)
    return state_in(<Handle>group) if state_in(<Handle>group) is not None else group._live()


cpdef tuple members_of(group):
    return state_of(group).processes


def compare(tuple first, tuple second):
    if first == second:
        return IDENT
    return SIMILAR if set(first) == set(second) else UNEQUAL


cdef object member_at(tuple members, object rank):
    if not 0 <= (rank if type(rank) is int else index(rank)) < len(members):
        raise error(ERR_RANK, f"rank {rank} is not in a group of {len(members)}")
    return members[rank]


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


def members_of_color(tuple members, bytes wishes, int64_t color):
    """In order of key, and then of rank. `wishes` has each member's `split_wish` in turn."""
    cdef const Wish* wish = <const Wish*><char*>wishes
    cdef Py_ssize_t rank
    cdef list chosen = []
    for rank in range(len(wishes) // <Py_ssize_t>sizeof(Wish)):
        if wish[rank].color == color:
            chosen.append((wish[rank].key, rank))
    chosen.sort()
    return tuple([members[rank] for _, rank in chosen])


GROUP_NULL = predefine("GROUP_NULL", Group())
GROUP_EMPTY = predefine("GROUP_EMPTY", Group._of(NOBODY))
