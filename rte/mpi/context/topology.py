"""Process topologies: who is whose neighbour. Nothing here communicates."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import pairwise
from math import isqrt, prod
from operator import index

from rte.mpi.base.constants import (
    CART,
    DIST_GRAPH,
    ERR_ARG,
    ERR_DIMS,
    ERR_RANK,
    ERR_TOPOLOGY,
    GRAPH,
    PROC_NULL,
    UNWEIGHTED,
    WEIGHTS_EMPTY,
)
from rte.mpi.base.errors import error
from rte.mpi.base.integers import whole

Numbers = tuple[int, ...]
Weights = Sequence[int] | int | None  # the integers are UNWEIGHTED and WEIGHTS_EMPTY


class Topology:
    """One rank's neighbours.

    Messages between two ranks match in order. `arrivals` lists the sources' positions in the order
    in which their messages are to be received.
    """

    kind: int

    def __init__(self, sources: Iterable[int], destinations: Iterable[int]) -> None:
        self.sources, self.destinations = tuple(sources), tuple(destinations)
        self.arrivals = tuple(range(len(self.sources)))


class Grid(Topology):
    kind = CART
    coords: list[int]

    def __init__(self, dims: Numbers, periods: Numbers, rank: int) -> None:
        self.dims, self.periods, self.coords = dims, periods, []
        stride = prod(dims)
        neighbours: list[int] = []
        for extent, periodic in zip(dims, periods, strict=True):
            stride //= extent
            own, across = rank // stride % extent, (extent - 1) * stride
            self.coords.append(own)
            neighbours += (
                rank - stride if own > 0 else rank + across if periodic else PROC_NULL,
                rank + stride if own < extent - 1 else rank - across if periodic else PROC_NULL,
            )
        self.sources = self.destinations = tuple(neighbours)
        # What is sent downwards arrives from above. That shows where one rank is on both sides.
        self.arrivals = tuple([position ^ 1 for position in range(len(neighbours))])

    def coords_of(self, rank: int) -> list[int]:
        check_ranks([rank], prod(self.dims))
        coords = []
        for extent in reversed(self.dims):
            rank, coordinate = divmod(whole(rank), extent)
            coords.append(coordinate)
        return coords[::-1]

    def rank_at(self, coords: Sequence[int]) -> int:
        """PROC_NULL if that is beyond an edge."""
        rank = 0
        for coordinate, extent, periodic in zip(coords, self.dims, self.periods, strict=True):
            if not (periodic or 0 <= coordinate < extent):
                return PROC_NULL
            rank = rank * extent + coordinate % extent
        return rank

    def shifted(self, axis: int, step: int) -> int:
        coords = list(self.coords)
        coords[axis] += step
        return self.rank_at(coords)


grid_of = lru_cache(maxsize=64)(Grid)  # a topology never changes, so communicators can share one


class Graph(Topology):
    kind = GRAPH

    def __init__(self, ends: Numbers, edges: Numbers, rank: int) -> None:
        self.ends, self.edges = ends, edges
        super().__init__(self.neighbours_of(rank), self.neighbours_of(rank))

    def neighbours_of(self, rank: int) -> Numbers:
        check_ranks([rank], len(self.ends))
        return self.edges[self.ends[rank - 1] if rank else 0 : self.ends[rank]]


class DistributedGraph(Topology):
    kind = DIST_GRAPH

    def __init__(
        self, sources: Numbers, destinations: Numbers, weights: tuple[Numbers, Numbers] | None
    ) -> None:
        super().__init__(sources, destinations)
        self.weights = weights


def integers(given: Iterable[int] | None, what: str, count: int | None = None) -> Numbers:
    try:
        numbers = tuple(map(index, () if given is None else given))
    except TypeError as refusal:
        raise error(ERR_ARG, f"{what} must be whole numbers: {refusal}", TypeError) from None
    if count is not None and count != len(numbers):
        raise error(ERR_ARG, f"{count} {what} are needed, not {len(numbers)}", ValueError)
    return numbers


def flags(given: Iterable[object], what: str, count: int) -> Numbers:
    numbers = tuple([1 if flag else 0 for flag in given])
    return numbers if len(numbers) == count else integers(numbers, what, count)


def check_ranks(ranks: Iterable[int], size: int) -> None:
    for rank in ranks:
        if not 0 <= rank < size:
            raise error(ERR_RANK, f"rank {rank} is not among the topology's 0 to {size - 1}")


def read_grid(
    dims: Sequence[int], periods: Sequence[bool] | bool | None, size: int
) -> tuple[Numbers, Numbers]:
    extents = integers(dims, "dims")
    if extents and min(extents) < 1:
        raise error(ERR_DIMS, f"{list(extents)} must all be positive; see MPI.Compute_dims")
    if prod(extents) > size:
        detail = f"a grid of {list(extents)} needs {prod(extents)} ranks, and there are {size}"
        raise error(ERR_ARG, detail)
    each = periods if isinstance(periods, (list, tuple, Iterable)) else [periods] * len(extents)
    return extents, flags(each, "periods", len(extents))


def read_graph(index: Sequence[int], edges: Sequence[int], size: int) -> tuple[Numbers, Numbers]:
    """As in mpi4py, the index may start with a 0 that stands for no node."""
    ends, targets = integers(index, "index"), integers(edges, "edges")
    if len(ends) > 1 and ends[0] == 0 and ends[-1] == len(targets):
        ends = ends[1:]
    if len(ends) > size:
        raise error(ERR_ARG, f"the graph has {len(ends)} nodes, and there are {size} ranks")
    if any(start > end for start, end in pairwise((0, *ends, len(targets)))):
        detail = f"index must rise from 0 to the number of edges, which is {len(targets)}"
        raise error(ERR_TOPOLOGY, detail)
    check_ranks(targets, len(ends))
    return ends, targets


def read_weights(weights: Weights, count: int) -> Numbers | None:
    if isinstance(weights, int) and weights == WEIGHTS_EMPTY:
        return integers((), "weights", count)
    if weights is None or (isinstance(weights, int) and weights == UNWEIGHTED):
        return None
    return integers(weights, "weights", count)  # type: ignore[arg-type]


def Compute_dims(nnodes: int, dims: int | Sequence[int]) -> list[int]:
    """Return a grid of `nnodes` that is as even as can be.

    `dims` is its number of dimensions, or a list of extents in which 0 means free to choose.
    """
    given = integers(dims, "dims") if isinstance(dims, Iterable) else (0,) * dims
    fixed = prod(extent for extent in given if extent)
    chosen = None
    if whole(nnodes) > 0 and min(given, default=0) >= 0 and nnodes % fixed == 0:
        chosen = _factors(whole(nnodes) // fixed, given.count(0))
    if chosen is None:
        raise error(ERR_DIMS, f"no grid of the form {list(given)} has {nnodes} nodes")
    free = iter(chosen)
    return [extent or next(free) for extent in given]


@cache
def _factors(number: int, count: int) -> Numbers | None:
    """So many factors, falling, of which the first is the least possible, and so on."""
    if number == 1:
        return (1,) * count
    small = [divisor for divisor in range(1, isqrt(number) + 1) if number % divisor == 0]
    for first in sorted({*small, *(number // divisor for divisor in small)}):
        if first**count >= number:
            rest = _factors(number // first, count - 1)
            if rest is not None and max(rest, default=1) <= first:
                return first, *rest
    return None
