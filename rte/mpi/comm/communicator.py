"""The classes of communicator. They make one another, so they share this module."""

from __future__ import annotations

import os
from collections.abc import Sequence
from operator import index

from rte.mpi.base import pmi_session
from rte.mpi.base.constants import (
    CONGRUENT,
    ERR_ARG,
    ERR_COMM,
    ERR_PROC_FAILED,
    ERR_REVOKED,
    IDENT,
    MAX_OBJECT_NAME,
    UNDEFINED,
)
from rte.mpi.base.errors import Error, error
from rte.mpi.binding.core import process
from rte.mpi.binding.core.comm_state import require_running
from rte.mpi.binding.core.handle import predefine
from rte.mpi.binding.core.rank_map import NOBODY
from rte.mpi.binding.requests.operation import Operation
from rte.mpi.binding.requests.request import Request, request_for
from rte.mpi.coll.methods import PrefixMethods
from rte.mpi.comm import create
from rte.mpi.comm.fault_tolerance import RecoveryMethods
from rte.mpi.comm.topology_methods import (
    CartMethods,
    DistGraphMethods,
    GraphMethods,
    NeighbourMethods,
)
from rte.mpi.context import topology
from rte.mpi.context.group import Group, compare, members_of
from rte.mpi.context.state import CommState, state_of
from rte.mpi.context.topology import Weights
from rte.mpi.dynamic import parents
from rte.mpi.p2p.buffering import BufferingMethods
from rte.mpi.p2p.partitioned import PartitionedMethods
from rte.mpi.runtime.attributes import HasAttributes, copy_attributes, delete_attributes
from rte.mpi.runtime.errhandler import Errhandler, HasErrhandler
from rte.mpi.runtime.info import INFO_NULL, Info, hints_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Final, NoReturn, Self

_Command = str | bytes | os.PathLike[str] | os.PathLike[bytes]


class Comm(RecoveryMethods, PartitionedMethods, BufferingMethods, HasAttributes, HasErrhandler):
    """A group of processes, and a space in which their messages meet no others."""

    def _check_copy(self) -> None:
        if (state := self._state) and not self._fits(state):
            wanted, actual = type(self).__name__, _class_for(state).__name__
            raise error(ERR_COMM, f"cannot make a {wanted} of a {actual}", TypeError)

    @classmethod
    def _fits(cls, state: CommState) -> bool:
        return True

    def _live(self) -> CommState:
        return state_of(self)

    @classmethod
    def fromhandle(cls, handle: int) -> Any:
        """Return the communicator with this `handle`, as the class that suits it."""
        state = super().fromhandle(handle)._state
        return _class_for(state)._of(state) if state else cls()

    def Get_group(self) -> Group:
        """Return the group of its processes."""
        return Group._having(state_of(self).local)

    group = property(Get_group, doc="The group of its processes.")

    def Compare(self, comm: Comm) -> int:
        """Return IDENT for the same communicator, or CONGRUENT, SIMILAR or UNEQUAL groups."""
        ours, theirs = state_of(self), state_of(comm)
        if ours is theirs:
            return IDENT
        return max(
            CONGRUENT,
            compare(ours.local, theirs.local),
            compare(ours.remote or NOBODY, theirs.remote or NOBODY),
        )

    def Is_inter(self) -> bool:
        """Tell whether it joins two groups."""
        return state_of(self).is_inter

    def Is_intra(self) -> bool:
        """Tell whether it is of one group."""
        return not state_of(self).is_inter

    is_inter = property(Is_inter, doc="Whether it joins two groups.")
    is_intra = property(Is_intra, doc="Whether it is of one group.")

    def Get_topology(self) -> int:
        """Return CART, GRAPH, DIST_GRAPH, or UNDEFINED if it has no topology."""
        own = state_of(self).topology
        return own.kind if own else UNDEFINED

    topology = property(Get_topology, doc="CART, GRAPH, DIST_GRAPH or UNDEFINED.")

    @property
    def is_topo(self) -> bool:
        """Whether it has a topology."""
        return self.Get_topology() != UNDEFINED

    def Get_name(self) -> str:
        """Return its name."""
        return state_of(self).name if self else "MPI_COMM_NULL"

    def Set_name(self, name: str) -> None:
        """Give it a name in this process, which reports of a hang then use."""
        state_of(self).name = os.fsdecode(name)[: MAX_OBJECT_NAME - 1]

    name = property(Get_name, Set_name, doc="Its name.")

    def Get_info(self) -> Info:
        """Return the hints that it was given."""
        return Info.Create(state_of(self).hints)

    def Set_info(self, info: Info) -> None:
        """Add hints. They are kept, and change nothing."""
        state_of(self).hints.update(hints_in(info))

    info = property(Get_info, Set_info, doc="The hints that it was given.")

    def Dup(self, info: Info | None = None) -> Self:
        """Return a new communicator with the same processes, topology and attributes."""
        twin = self._of(create.duplicate(state_of(self)))._given(info)
        copy_attributes(self, twin)
        return twin

    def Dup_with_info(self, info: Info) -> Self:
        """The same as Dup."""
        return Comm.Dup(self, info)

    def Clone(self) -> Self:
        """The same as Dup."""
        return Comm.Dup(self)

    def Idup(self, info: Info | None = None) -> tuple[Self, Request]:
        """Start a Dup. It needs no message, so the request is complete at once."""
        return Comm.Dup(self, info), request_for(Operation())

    def Idup_with_info(self, info: Info) -> tuple[Self, Request]:
        """The same as Idup."""
        return Comm.Idup(self, info)

    def Create(self, group: Group) -> Comm:
        """Return a communicator of the group, which is null on the processes outside it."""
        return self._of_same_sort(create.create(state_of(self), members_of(group)))

    def Split(self, color: int = 0, key: int = 0) -> Comm:
        """Return a communicator of those that give the same color, in order of key and rank.

        It is null where the color is UNDEFINED.
        """
        state, chosen = state_of(self), None if color == UNDEFINED else int(color)
        if chosen and chosen < 0:
            raise state.fail(ERR_ARG, f"color is {color}, and must not be negative")
        return self._of_same_sort(create.split(state, chosen, int(key)))

    def Split_type(self, split_type: int, key: int = 0, info: Info = INFO_NULL) -> Comm:
        """Like Split, by what the processes share. COMM_TYPE_SHARED gives one for each host."""
        state = state_of(self)
        return self._of_same_sort(create.split_by_type(state, split_type, int(key), info))

    def _of_same_sort(self, state: CommState | None) -> Comm:
        return (Intercomm if self._state.is_inter else Intracomm)._of(state)

    def _given(self, info: Info | None, errhandler: Errhandler | None = None) -> Self:
        if self:
            if info is not None and info is not INFO_NULL:
                self._state.hints.update(hints_in(info))
            if errhandler is not None:
                self.Set_errhandler(errhandler)
        return self

    def _synchronize(self) -> None:
        """A barrier of the runtime's own, which tools do not see."""
        Comm.Barrier(self)

    def Free(self) -> None:
        """Give up the communicator. Operations under way on it go on."""
        state = self._freeable()
        delete_attributes(self)
        state.close()
        self._destroy()
        parents.forget(state)

    def Disconnect(self) -> None:
        """Wait until all its processes are here, and free it, even if one has failed."""
        self._freeable()
        try:
            Comm.Barrier(self)
        except Error as failure:
            if failure in (ERR_PROC_FAILED, ERR_REVOKED):
                Comm.Free(self)
            raise
        Comm.Free(self)

    def _freeable(self) -> CommState:
        state = state_of(self)
        if name := self._constant_name():
            raise state.fail(ERR_COMM, f"{name} cannot be freed")
        return state

    @classmethod
    def Get_parent(cls) -> Intercomm:
        """Return the communicator to those that spawned this process, or a null one."""
        return Intercomm._of(parents.comm)

    @classmethod
    def Join(cls, fd: int) -> Intercomm:
        """Return a communicator to the process at the other end of a connected socket."""
        from rte.mpi.dynamic import ports

        return Intercomm._of(ports.join(state_of(COMM_SELF), fd))

    def Abort(self, errorcode: int = 0) -> NoReturn:
        """End the whole job with this exit status, or just this rank if the job can outlive it."""
        if pmi_session.recovers and self == COMM_SELF:
            pmi_session.leave(errorcode)
        if len(process.hosts) > 1 and not pmi_session.registry:  # a worker cannot reach the job
            require_running()
        pmi_session.abort(errorcode)


class Intracomm(Comm, PrefixMethods):
    """A communicator within one group. ``reorder`` counts only with the parameter mpi_reorder."""

    @classmethod
    def _fits(cls, state: CommState) -> bool:
        return not state.is_inter

    def Create_group(self, group: Group, tag: int = 0) -> Intracomm:
        """Like Create, but only the group's members call it."""
        state = state_of(self)
        return Intracomm._of(create.create_among(state, members_of(group), index(tag)))

    @classmethod
    def Create_from_group(
        cls,
        group: Group,
        stringtag: str = "org.mpi4py",
        info: Info = INFO_NULL,
        errhandler: Errhandler | None = None,
    ) -> Self:
        """Return a communicator of the group, whose members all call this with the same tag."""
        made = create.from_groups(members_of(group), None, stringtag)
        return cls._of(made)._given(info, errhandler)

    def Create_intercomm(
        self, local_leader: int, peer_comm: Intracomm, remote_leader: int, tag: int = 0
    ) -> Intercomm:
        """Return a communicator to another group, led by `remote_leader` of `peer_comm`."""
        from rte.mpi.dynamic import intercomm

        made = intercomm.join_groups(
            state_of(self),
            local_leader,
            lambda: intercomm.exchange_through(state_of(peer_comm), remote_leader, tag),
        )
        return Intercomm._of(made)

    def Create_cart(
        self, dims: Sequence[int], periods: Sequence[bool] | None = None, reorder: bool = False
    ) -> Cartcomm:
        """Return a communicator of ranks on a grid, which is null on those left over."""
        state = state_of(self)
        shape = topology.read_grid(dims, periods, state.size)
        return Cartcomm._of(create.grid(state, *shape, reorder))

    def Cart_map(self, dims: Sequence[int], periods: Sequence[bool] | None = None) -> int:
        """Return the rank that Create_cart would give this process, or UNDEFINED."""
        shape = topology.read_grid(dims, periods, self.size)
        return create.rank_among(create.grid_members(state_of(self), *shape, reorder=True))

    def Create_graph(
        self, index: Sequence[int], edges: Sequence[int], reorder: bool = False
    ) -> Graphcomm:
        """Return a communicator in which rank i's neighbours end at ``edges[index[i]]``."""
        state = state_of(self)
        made = create.graph(state, *topology.read_graph(index, edges, state.size), reorder)
        return Graphcomm._of(made)

    def Graph_map(self, index: Sequence[int], edges: Sequence[int]) -> int:
        """Return the rank that Create_graph would give this process, or UNDEFINED."""
        shape = topology.read_graph(index, edges, self.size)
        return create.rank_among(create.graph_members(state_of(self), *shape, reorder=True))

    def Create_dist_graph_adjacent(
        self,
        sources: Sequence[int] | None,
        destinations: Sequence[int] | None,
        sourceweights: Weights = None,
        destweights: Weights = None,
        info: Info = INFO_NULL,
        reorder: bool = False,
    ) -> Distgraphcomm:
        """Return a communicator with a graph, for which each rank names its own neighbours."""
        weights = sourceweights, destweights
        made = create.graph_of_own_edges(state_of(self), sources, destinations, weights, reorder)
        return Distgraphcomm._of(made)._given(info)

    def Create_dist_graph(
        self,
        sources: Sequence[int],
        degrees: Sequence[int],
        destinations: Sequence[int],
        weights: Weights = None,
        info: Info = INFO_NULL,
        reorder: bool = False,
    ) -> Distgraphcomm:
        """Return a communicator with a graph, of which any rank may give any edges."""
        state = state_of(self)
        made = create.graph_of_any_edges(state, sources, degrees, destinations, weights, reorder)
        return Distgraphcomm._of(made)._given(info)

    def Spawn(
        self,
        command: _Command,
        args: Sequence[str] | None = None,
        maxprocs: int = 1,
        info: Info = INFO_NULL,
        root: int = 0,
        errcodes: list[int] | None = None,
    ) -> Intercomm:
        """Start a new world of processes, and return a communicator to it.

        Only the root's arguments count. `info` takes Open MPI's keys, such as host, wdir and env.
        """
        codes: list[list[int]] = []
        children = self.Spawn_multiple([command], [args or []], [maxprocs], [info], root, codes)
        if errcodes is not None:
            errcodes[:] = codes[0]
        return children

    def Spawn_multiple(
        self,
        command: Sequence[_Command],
        args: Sequence[Sequence[str]] | None = None,
        maxprocs: Sequence[int] | int | None = None,
        info: Sequence[Info] | Info = INFO_NULL,
        root: int = 0,
        errcodes: list[list[int]] | None = None,
    ) -> Intercomm:
        """Like Spawn, for several programs in one new world."""
        from rte.mpi.dynamic import spawn

        made, codes = spawn.spawn(state_of(self), root, command, args, maxprocs, info)
        if errcodes is not None:
            errcodes[:] = codes
        return Intercomm._of(made)

    def Accept(self, port_name: str, info: Info = INFO_NULL, root: int = 0) -> Intercomm:
        """Wait for a Connect to the root's port, and return a communicator to the callers."""
        from rte.mpi.dynamic import ports

        return Intercomm._of(ports.accept(state_of(self), root, port_name))

    def Connect(self, port_name: str, info: Info = INFO_NULL, root: int = 0) -> Intercomm:
        """Wait for an Accept at the port, and return a communicator to those that made it."""
        from rte.mpi.dynamic import ports

        return Intercomm._of(ports.connect(state_of(self), root, port_name))


class Intercomm(Comm):
    """A communicator between two groups. A rank number in a call means one of the remote group."""

    @classmethod
    def _fits(cls, state: CommState) -> bool:
        return state.is_inter

    @classmethod
    def Create_from_groups(
        cls,
        local_group: Group,
        local_leader: int,
        remote_group: Group,
        remote_leader: int,
        stringtag: str = "org.mpi4py",
        info: Info = INFO_NULL,
        errhandler: Errhandler | None = None,
    ) -> Self:
        """Return a communicator between the groups, whose members all give the same tag."""
        made = create.from_groups(members_of(local_group), members_of(remote_group), stringtag)
        return cls._of(made)._given(info, errhandler)

    def Get_remote_group(self) -> Group:
        """Return the group at the other end."""
        return Group._having(state_of(self).remote or NOBODY)

    def Get_remote_size(self) -> int:
        """Return the number of ranks at the other end."""
        return state_of(self).remote_size

    remote_group = property(Get_remote_group, doc="The group at the other end.")
    remote_size = property(Get_remote_size, doc="The number of ranks at the other end.")

    def Merge(self, high: bool = False) -> Intracomm:
        """Return a communicator of both groups, in which one that says `high` comes last."""
        return Intracomm._of(create.merge(state_of(self), bool(high)))


class Topocomm(Intracomm, NeighbourMethods):
    """A communicator in which each rank has neighbours."""

    @classmethod
    def _fits(cls, state: CommState) -> bool:
        return state.topology is not None


class Cartcomm(Topocomm, CartMethods):
    """A communicator whose ranks lie on a grid, in row-major order."""

    @classmethod
    def _fits(cls, state: CommState) -> bool:
        return isinstance(state.topology, topology.Grid)

    def Sub(self, remain_dims: Sequence[bool]) -> Cartcomm:
        """Return the slice of the grid through this rank that has only these dimensions."""
        grid = self._topology
        remaining = topology.flags(remain_dims, "remain_dims", len(grid.dims))
        return Cartcomm._of(create.subgrid(state_of(self), grid, remaining))


class Graphcomm(Topocomm, GraphMethods):
    """A communicator with a graph that every rank knows in full."""

    @classmethod
    def _fits(cls, state: CommState) -> bool:
        return isinstance(state.topology, topology.Graph)


class Distgraphcomm(Topocomm, DistGraphMethods):
    """A communicator with a graph of which each rank knows its own edges."""

    @classmethod
    def _fits(cls, state: CommState) -> bool:
        return isinstance(state.topology, topology.DistributedGraph)


def _class_for(state: CommState) -> type[Comm]:
    classes = Cartcomm, Graphcomm, Distgraphcomm, Intracomm, Intercomm
    return next(each for each in classes if each._fits(state))


COMM_NULL: Final = predefine("COMM_NULL", Comm())
COMM_SELF: Final = predefine("COMM_SELF", Intracomm._of(CommState("MPI_COMM_SELF")))
COMM_WORLD: Final = predefine("COMM_WORLD", Intracomm._of(CommState("MPI_COMM_WORLD")))
