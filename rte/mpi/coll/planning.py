"""Writes the plan for a call: what IN_PLACE, strided data and an intercommunicator mean for it."""

from __future__ import annotations

from collections.abc import Callable

from rte.mpi.base.constants import PROC_NULL, ROOT
from rte.mpi.coll.algorithms.rooted import fan_in, scatter_linear
from rte.mpi.coll.plan import INPUT, NOTHING, OUTPUT, Piece, Plan, Planner, Shape, Table
from rte.mpi.coll.table import TABLE, share_of_segment
from rte.mpi.context.placement import Place
from rte.mpi.context.topology import Topology

_IN, _OUT = Piece(INPUT), Piece(OUTPUT)


def write_plan(
    shape: Shape, place: Place, topology: Topology | None = None, table: Table = TABLE
) -> Plan:
    p = Planner(Plan(shape), table, place, shape.root, range(place.peers))
    if shape.name.startswith("neighbor"):
        assert topology
        _among_neighbours(p, topology, "allgather" in shape.name)
    elif shape.root != PROC_NULL:
        _WRITERS[shape.name.removesuffix("_block").rstrip("vw")](p)
    p.wait()
    return p.plan


def _blocks(slot: str, count: int) -> list[Piece]:
    return Piece(slot, 0, count).blocks()


def _is_root(p: Planner) -> bool:
    return p.root == (ROOT if p.place.is_inter else p.rank)


def _barrier(p: Planner) -> None:
    if not p.place.is_inter:
        p.run("barrier")
        return
    group = p.within_group()
    fan_in(group)
    _swap_between_leaders(p, NOTHING, NOTHING)
    group.run("bcast", NOTHING)


def _swap_between_leaders(p: Planner, ours: Piece, theirs: Piece) -> None:
    p.wait()
    if p.rank == 0:
        p.send(ours, 0)
        p.receive(theirs, 0)
        p.wait()


def _bcast(p: Planner) -> None:
    if not p.place.is_inter:
        p.run("bcast", _IN if _is_root(p) else _OUT)
    elif _is_root(p):
        p.send(_IN, 0)
    else:
        if p.rank == 0:
            p.receive(_OUT, p.root)
            p.wait()
        p.within_group().run("bcast", _OUT)


def _gather(p: Planner) -> None:
    targets = _blocks(OUTPUT, p.place.peers * _is_root(p))
    if p.place.is_inter:
        p.exchange([] if targets else [(p.root, _IN)], enumerate(targets))
    else:
        p.run(p.plan.shape.name, targets[p.rank] if p.plan.shape.in_place else _IN, targets)


def _scatter(p: Planner) -> None:
    sources = _blocks(INPUT, p.place.peers * _is_root(p))
    if p.place.is_inter:
        p.exchange(enumerate(sources), [] if sources else [(p.root, _OUT)])
    else:
        p.run(p.plan.shape.name, sources, sources[p.rank] if p.plan.shape.in_place else _OUT)


def _allgather(p: Planner) -> None:
    targets = _blocks(OUTPUT, p.place.peers)
    own = targets[p.rank] if p.plan.shape.in_place else _IN
    if p.place.is_inter:
        p.exchange([(peer, own) for peer in range(p.place.peers)], enumerate(targets))
    else:
        p.run("allgather", own, targets)


def _alltoall(p: Planner) -> None:
    sources, targets = _blocks(INPUT, p.place.peers), _blocks(OUTPUT, p.place.peers)
    if p.place.is_inter:
        p.exchange(enumerate(sources), enumerate(targets))
        return
    if p.plan.shape.in_place:
        sources = [each if rank == p.rank else p.scratch(each) for rank, each in enumerate(targets)]
        p.copy_each(targets, sources)
    p.run("alltoall" if p.plan.shape.name == "alltoall" else "alltoallv", sources, targets)


def _among_neighbours(p: Planner, topology: Topology, same_for_all: bool) -> None:
    count = len(topology.destinations)
    sources = [_IN] * count if same_for_all else _blocks(INPUT, count)
    sends = zip(topology.destinations, sources, strict=True)
    receives = [(topology.sources[index], Piece(OUTPUT, index)) for index in topology.arrivals]
    p.exchange(
        [(peer, piece) for peer, piece in sends if peer != PROC_NULL],
        [(peer, piece) for peer, piece in receives if peer != PROC_NULL],
    )


def _reduction(write: Callable[[Planner, Piece, Piece], None]) -> Callable[[Planner], None]:
    """Algorithms get a source and a target that are contiguous."""

    def write_packed(p: Planner) -> None:
        shape = p.plan.shape
        scatters = shape.name.startswith("reduce_scatter")
        source = Piece(INPUT, 0, p.size) if scatters else _OUT if shape.in_place else _IN
        target = _OUT if shape.name != "reduce" or _is_root(p) else NOTHING
        if not p.place.is_inter:
            is_shared_out = shape.name in ("reduce", "allreduce")
            p.plan.segment = share_of_segment(p) * (p.size if is_shared_out else 1)
        if not shape.strided and not (scatters and shape.in_place):
            write(p, source, target)
            return
        packed = p.scratch(*source.blocks()) if shape.strided else source
        result = target if target == NOTHING else p.scratch(target)
        p.copy_each(source.blocks(), packed.blocks())
        write(p, packed, result)
        p.wait()
        if not (shape.name == "exscan" and p.rank == 0):
            p.copy(result, target)

    return write_packed


@_reduction
def _reduce(p: Planner, source: Piece, target: Piece) -> None:
    if not p.place.is_inter:
        p.run("reduce", source, target)
    elif _is_root(p):
        p.receive(target, 0)
    else:
        total = _reduce_in_group(p, source)
        if p.rank == 0:
            p.send(total, p.root)


def _reduce_in_group(p: Planner, source: Piece) -> Piece:
    """Combine an intercommunicator's local group at its rank 0."""
    total = p.scratch(source) if p.rank == 0 else NOTHING
    p.within_group().run("reduce", source, total)
    p.wait()
    return total


@_reduction
def _allreduce(p: Planner, source: Piece, target: Piece) -> None:
    if p.place.is_inter:
        _swap_between_leaders(p, _reduce_in_group(p, source), target)
        p.within_group().run("bcast", target)
    else:
        p.run("allreduce", source, target)


@_reduction
def _reduce_scatter(p: Planner, source: Piece, target: Piece) -> None:
    if p.place.is_inter:
        totals = p.scratch(*source.blocks()) if p.rank == 0 else NOTHING
        _swap_between_leaders(p, _reduce_in_group(p, source), totals)
        scatter_linear(p.within_group(), totals.blocks(), target)
    else:
        p.run("reduce_scatter", source.blocks(), target)


@_reduction
def _scan(p: Planner, source: Piece, target: Piece) -> None:
    p.run("scan", source, target, p.plan.shape.name == "scan")


_WRITERS: dict[str, Callable[[Planner], None]] = {
    "barrier": _barrier,
    "bcast": _bcast,
    "gather": _gather,
    "scatter": _scatter,
    "allgather": _allgather,
    "alltoall": _alltoall,
    "reduce": _reduce,
    "allreduce": _allreduce,
    "reduce_scatter": _reduce_scatter,
    "scan": _scan,
    "exscan": _scan,
}
