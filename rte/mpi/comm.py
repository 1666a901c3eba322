"""Communicators."""

from typing import Final, NoReturn, Self

from rte.mpi import launcher, process
from rte.mpi.attributes import HasAttributes
from rte.mpi.buffering import BufferingMethods
from rte.mpi.coll import objects
from rte.mpi.coll.methods import CollectiveMethods, PrefixMethods
from rte.mpi.commstate import CommState
from rte.mpi.constants import CONGRUENT, IDENT, UNDEFINED
from rte.mpi.engine.channel import channel_of
from rte.mpi.engine.handle import predefine
from rte.mpi.errhandler import HasErrhandler
from rte.mpi.errorclasses import ERR_ARG, ERR_COMM, ERR_GROUP
from rte.mpi.group import Group, compare, members_of
from rte.mpi.partitioned import PartitionedMethods

__all__ = ["COMM_NULL", "COMM_SELF", "COMM_WORLD", "Comm", "Intracomm"]


class Comm(CollectiveMethods, PartitionedMethods, BufferingMethods, HasAttributes, HasErrhandler):
    """A group of processes, and a space in which their messages meet no others."""

    def Get_group(self) -> Group:
        """Return the group of its processes."""
        return Group._having(channel_of(self).local)

    group = property(Get_group, doc="The group of its processes.")

    def Compare(self, comm: "Comm") -> int:
        """Return IDENT for the same communicator, or CONGRUENT, SIMILAR or UNEQUAL groups."""
        ours, theirs = channel_of(self), channel_of(comm)
        if ours is theirs:
            return IDENT
        return max(
            CONGRUENT,
            compare(ours.local, theirs.local),
            compare(ours.remote or (), theirs.remote or ()),
        )

    def Dup(self) -> Self:
        """Return a new communicator of the same processes."""
        state = channel_of(self)
        return self._of(state.child(state.next_context(), state.local, state.remote))

    def Clone(self) -> Self:
        """The same as Dup."""
        return self.Dup()

    def Create(self, group: Group) -> "Comm":
        """Return a communicator of the group, which is null on the processes outside it."""
        state, members = channel_of(self), members_of(group)
        if not set(members) <= set(state.local):
            raise state.fail(ERR_GROUP, "the group has processes that the communicator lacks")
        context = state.next_context()
        return Intracomm._of(state.child(context, members) if process.me in members else None)

    def Split(self, color: int = 0, key: int = 0) -> "Comm":
        """Return a communicator of those that give the same color, in order of key and rank.

        It is null where the color is UNDEFINED.
        """
        state = channel_of(self)
        if color < 0 and color != UNDEFINED:
            raise state.fail(ERR_ARG, f"color is {color}, and must not be negative")
        wishes = objects.allgather(state, (int(color), int(key), state.rank))
        context = state.next_context()
        if color == UNDEFINED:
            return Intracomm()
        members = tuple(state.local[rank] for other, _, rank in sorted(wishes) if other == color)
        return Intracomm._of(state.child(context, members))

    def Free(self) -> None:
        """Give up the communicator. Operations under way on it go on."""
        state = channel_of(self)
        if name := self._constant_name():
            raise state.fail(ERR_COMM, f"{name} cannot be freed")
        state.alive, self._state = False, None

    def Is_inter(self) -> bool:
        """Tell whether it joins two groups."""
        return channel_of(self).is_inter

    def Is_intra(self) -> bool:
        """Tell whether it is of one group."""
        return not channel_of(self).is_inter

    is_inter = property(Is_inter, doc="Whether it joins two groups.")
    is_intra = property(Is_intra, doc="Whether it is of one group.")

    def Abort(self, errorcode: int = 0) -> NoReturn:
        """End the whole job, with this exit status."""
        launcher.abort(errorcode)


class Intracomm(Comm, PrefixMethods):
    """A communicator within one group."""


COMM_NULL: Final = predefine("COMM_NULL", Comm())
COMM_SELF: Final = predefine("COMM_SELF", Intracomm._of(CommState("MPI_COMM_SELF")))
COMM_WORLD: Final = predefine("COMM_WORLD", Intracomm._of(CommState("MPI_COMM_WORLD")))
