"""The methods of communicators that have a topology. The hints in ``info`` change nothing."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence

from rte.mpi.base.constants import ERR_ARG, ERR_DIMS, PROC_NULL
from rte.mpi.coll import neighbours
from rte.mpi.coll.buffer_methods import NeighbourCollectives
from rte.mpi.context.state import state_of
from rte.mpi.context.topology import DistributedGraph, Graph, Grid, Topology, integers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _neighbours(ranks: Sequence[int]) -> list[int]:
    """For a method to return. Its caller may still know PROC_NULL as -2."""
    caller = sys._getframe(1).f_back
    if PROC_NULL in ranks and caller and -2 in caller.f_code.co_consts:
        from rte.mpi.base import old_literals

        old_literals.check_comparisons(caller)
    return list(ranks)


class NeighbourMethods(NeighbourCollectives):
    @property
    def _topology(self) -> Topology:
        return neighbours.topology_of(state_of(self))

    @property
    def indegree(self) -> int:
        """The number of neighbours that it receives from."""
        return len(self._topology.sources)

    @property
    def outdegree(self) -> int:
        """The number of neighbours that it sends to."""
        return len(self._topology.destinations)

    @property
    def degrees(self) -> tuple[int, int]:
        """The pair of `indegree` and `outdegree`."""
        return self.indegree, self.outdegree

    @property
    def inedges(self) -> list[int]:
        """The neighbours that it receives from."""
        return _neighbours(self._topology.sources)

    @property
    def outedges(self) -> list[int]:
        """The neighbours that it sends to."""
        return _neighbours(self._topology.destinations)

    @property
    def inoutedges(self) -> tuple[list[int], list[int]]:
        """The pair of `inedges` and `outedges`."""
        return self.inedges, self.outedges

    def neighbor_allgather(self, sendobj: Any) -> list[Any]:
        """Send all neighbours the object, and return theirs; None for one beyond an edge."""
        return neighbours.allgather_objects(self, sendobj)

    def neighbor_alltoall(self, sendobj: Iterable[Any]) -> list[Any]:
        """Send each neighbour its item of the sequence, and return the items received."""
        return neighbours.alltoall_objects(self, sendobj)


class CartMethods(NeighbourMethods):
    _topology: Grid

    def Get_dim(self) -> int:
        """Return the number of dimensions."""
        return len(self._topology.dims)

    def Get_topo(self) -> tuple[list[int], list[int], list[int]]:
        """Return `dims`, `periods` and `coords`."""
        return self.dims, self.periods, self.coords

    dim = ndim = property(Get_dim, doc="The number of dimensions.")
    topo = property(Get_topo, doc="The triple of `dims`, `periods` and `coords`.")

    @property
    def dims(self) -> list[int]:
        """The extent of each dimension."""
        return list(self._topology.dims)

    @property
    def periods(self) -> list[int]:
        """Whether each dimension wraps round."""
        return list(self._topology.periods)

    @property
    def coords(self) -> list[int]:
        """This rank's coordinates."""
        return list(self._topology.coords)

    def Get_cart_rank(self, coords: Sequence[int]) -> int:
        """Return the rank at these coordinates."""
        grid = self._topology
        rank = grid.rank_at(integers(coords, "coords", len(grid.dims)))
        if rank == PROC_NULL:
            raise state_of(self).fail(ERR_ARG, f"{coords} is outside a grid of {self.dims}")
        return rank

    def Get_coords(self, rank: int) -> list[int]:
        """Return a rank's coordinates."""
        return self._topology.coords_of(rank)

    def Shift(self, direction: int, disp: int) -> tuple[int, int]:
        """Return the ranks `disp` steps behind and ahead; PROC_NULL for one beyond an edge."""
        grid, (axis, step) = self._topology, integers((direction, disp), "direction and disp")
        if not 0 <= axis < len(grid.dims):
            detail = f"direction is {axis}, and the grid has {len(grid.dims)} dimensions"
            raise state_of(self).fail(ERR_DIMS, detail)
        behind, ahead = _neighbours([grid.shifted(axis, -step), grid.shifted(axis, step)])
        return behind, ahead


class GraphMethods(NeighbourMethods):
    _topology: Graph

    def Get_dims(self) -> tuple[int, int]:
        """Return the numbers of nodes and edges."""
        return self.nnodes, self.nedges

    def Get_topo(self) -> tuple[list[int], list[int]]:
        """Return `index` and `edges`."""
        return self.index, self.edges

    def Get_neighbors_count(self, rank: int) -> int:
        """Return how many neighbours a rank has."""
        return len(self._topology.neighbours_of(rank))

    def Get_neighbors(self, rank: int) -> list[int]:
        """Return a rank's neighbours."""
        return list(self._topology.neighbours_of(rank))

    dims = property(Get_dims, doc="The numbers of nodes and edges.")
    topo = property(Get_topo, doc="The pair of `index` and `edges`.")

    @property
    def nnodes(self) -> int:
        """The number of nodes."""
        return len(self._topology.ends)

    @property
    def nedges(self) -> int:
        """The number of edges."""
        return len(self._topology.edges)

    @property
    def index(self) -> list[int]:
        """Where each node's neighbours end in `edges`."""
        return list(self._topology.ends)

    @property
    def edges(self) -> list[int]:
        """The neighbours of each node in turn."""
        return list(self._topology.edges)

    @property
    def nneighbors(self) -> int:
        """The number of this rank's neighbours."""
        return self.outdegree

    @property
    def neighbors(self) -> list[int]:
        """This rank's neighbours."""
        return self.outedges


class DistGraphMethods(NeighbourMethods):
    _topology: DistributedGraph

    def Get_dist_neighbors_count(self) -> tuple[int, int, bool]:
        """Return `indegree`, `outdegree`, and whether the edges have weights."""
        return self.indegree, self.outdegree, self._topology.weights is not None

    def Get_dist_neighbors(self) -> tuple[list[int], list[int], tuple[list[int], list[int]] | None]:
        """Return `inedges`, `outedges`, and the pair of their weights or None."""
        weights = self._topology.weights
        return self.inedges, self.outedges, weights and (list(weights[0]), list(weights[1]))
