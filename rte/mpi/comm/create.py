"""Makes one communicator's state from another's. None stands for COMM_NULL.

Only where a rank cannot work out the new members by itself does it cost any message.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, compress, pairwise, repeat
from math import prod

from rte.mpi.base import parameters
from rte.mpi.base.constants import (
    COMM_TYPE_HW_GUIDED,
    COMM_TYPE_HW_UNGUIDED,
    COMM_TYPE_RESOURCE_GUIDED,
    COMM_TYPE_SHARED,
    ERR_ARG,
    ERR_GROUP,
    UNDEFINED,
)
from rte.mpi.base.errors import error
from rte.mpi.binding.core import process
from rte.mpi.binding.core.rank_map import NOBODY, RankMap
from rte.mpi.coll import kinds, objects
from rte.mpi.context.group import members_of_color, split_wish
from rte.mpi.context.state import CommState
from rte.mpi.context.topology import (
    DistributedGraph,
    Graph,
    Grid,
    Numbers,
    Weights,
    check_ranks,
    grid_of,
    integers,
    read_weights,
)
from rte.mpi.runtime.info import Info, hints_in

HOST_RESOURCE = "rte://host"  # the one level of hardware that we split by
_RESOURCE_KEY = "mpi_hw_resource_type"

_group_calls: dict[int, int] = {}
_restarts = 0  # of those counts


def context_for(parent: CommState, kind: int) -> int:
    """Ranks that make different kinds of thing from one parent get no context in common."""
    return hash((parent.next_context(), kind))


def duplicate(state: CommState, kind: int = kinds.DUP) -> CommState:
    twin = state.child(context_for(state, kind), state.local, state.remote)
    twin.topology = state.topology
    return twin


def create(state: CommState, members: RankMap) -> CommState | None:
    _check_subset(state, members)
    remote = None
    if state.remote is not None:
        chosen = members.ranks_in(state.local) if state.rank == 0 else None
        theirs = objects.from_other_leader(state, chosen, kinds.CREATE)
        remote = state.remote.at(theirs)
    return _child_if_member(state, kinds.CREATE, members, remote)


def create_among(state: CommState, members: RankMap, tag: int) -> CommState | None:
    """Only the members call this."""
    _check_subset(state, members)
    if process.me not in members:
        return None
    return state.child(_context_among(_fingerprint(members), state.context, tag), members)


def from_groups(local: RankMap, remote: RankMap | None, tag: str) -> CommState | None:
    if remote is not None and local.shared_with(remote):
        raise error(ERR_GROUP, "an intercommunicator's two groups must have no process in common")
    if process.me not in local or remote == NOBODY:
        return None
    groups = sorted(map(_fingerprint, (local, remote or NOBODY)))
    return CommState().open(_context_among(*groups, *tag.encode()), local, remote)


def _context_among(*label: int) -> int:
    """Like `CommState.next_context`, but it counts only the calls with this label."""
    key = hash(label)
    _group_calls[key] = calls = _group_calls.get(key, 0) + 1
    return hash((key, calls, _restarts))


def restart_group_calls() -> None:
    global _restarts
    _restarts += 1
    _group_calls.clear()


@lru_cache(maxsize=64)
def _fingerprint(members: RankMap) -> int:
    """It is the same in every process."""
    return hash(tuple([hash((int.from_bytes(job), rank)) for job, rank in members.identities()]))


@lru_cache(maxsize=64)
def _has_all(everyone: RankMap, members: RankMap) -> bool:
    return not members.without(everyone)


def _check_subset(state: CommState, members: RankMap) -> None:
    if not _has_all(state.local, members):
        raise state.fail(ERR_GROUP, "the group has processes that the communicator lacks")


def _child_if_member(
    state: CommState, kind: int, local: RankMap, remote: RankMap | None = None
) -> CommState | None:
    context = context_for(state, kind)
    is_member = process.me in local and remote != NOBODY
    return state.child(context, local, remote) if is_member else None


def split(
    state: CommState, color: int | None, key: int, kind: int = kinds.SPLIT
) -> CommState | None:
    """A color of None stays out. No other is negative."""
    wish = split_wish(-1 if color is None else color, key)
    ours = objects.concatenate(state, wish, kind)
    theirs = b"".join(objects.allgather(state, wish, kind)) if state.remote else b""
    if color is None:
        return _child_if_member(state, kind, NOBODY)
    remote = state.remote and members_of_color(state.remote, theirs, color)
    return _child_if_member(state, kind, members_of_color(state.local, ours, color), remote)


def split_by_type(state: CommState, split_type: int, key: int, info: Info) -> CommState | None:
    me, hints = process.me, hints_in(info)
    job = int.from_bytes(me.job)
    host = job, -1 if me.host is None else me.host
    shared: tuple[int, ...] | None = None  # what this rank has in common with its new group
    if split_type == COMM_TYPE_SHARED:
        shared = host
    elif split_type == COMM_TYPE_HW_UNGUIDED:
        if any(other.host != me.host for other in state.endpoints):
            shared = host
            if info:
                info[_RESOURCE_KEY] = HOST_RESOURCE
    elif split_type in (COMM_TYPE_HW_GUIDED, COMM_TYPE_RESOURCE_GUIDED):
        if hints.get(_RESOURCE_KEY) in ("mpi_shared_memory", HOST_RESOURCE):
            shared = host
        elif split_type == COMM_TYPE_RESOURCE_GUIDED:
            psets = {"mpi://WORLD": (job,), "mpi://SELF": (*host, me.rank)}
            shared = psets.get(hints.get("mpi_pset_name", ""))
    elif split_type != UNDEFINED:
        raise state.fail(ERR_ARG, f"{split_type} is neither one of COMM_TYPE_* nor UNDEFINED")
    return split(state, None if shared is None else abs(hash(shared)), key, kinds.SPLIT_TYPE)


def merge(state: CommState, high: bool) -> CommState:
    assert state.remote is not None
    ours = high, state.local[0].job, state.local[0].rank
    is_other_high = objects.from_other_leader(state, high, kinds.MERGE)
    theirs = is_other_high, state.remote[0].job, state.remote[0].rank
    members = state.local + state.remote if ours < theirs else state.remote + state.local
    return state.child(context_for(state, kinds.MERGE), members)


def _may_reorder(state: CommState) -> bool:
    return parameters.flag("mpi_reorder", False) and state.place.is_layered


def grid_members(state: CommState, dims: Numbers, periods: Numbers, reorder: bool) -> RankMap:
    members = state.local[: prod(dims)]
    if not (reorder and _may_reorder(state)):
        return members
    from rte.mpi.context import reordering

    return members.at(reordering.for_grid(dims, periods, _hosts_of(members)))


def graph_members(state: CommState, ends: Numbers, edges: Numbers, reorder: bool) -> RankMap:
    members = state.local[: len(ends)]
    if not (reorder and _may_reorder(state)):
        return members
    lists = enumerate(pairwise((0, *ends)))
    links = [(tail, head, 1) for tail, (start, end) in lists for head in edges[start:end]]
    return members.at(_order_for(links, members))


def _order_for(edges: list[tuple[int, int, int]], members: RankMap) -> list[int]:
    from rte.mpi.context import reordering

    return reordering.for_graph(edges, _hosts_of(members))


def _hosts_of(members: RankMap) -> list[int]:
    return list(memoryview(members.packed_hosts()).cast("i"))


def rank_among(members: RankMap) -> int:
    return members.index(process.me) if process.me in members else UNDEFINED


def grid(state: CommState, dims: Numbers, periods: Numbers, reorder: bool) -> CommState | None:
    members = grid_members(state, dims, periods, reorder)
    if made := _child_if_member(state, kinds.CREATE_CART, members):
        made.topology = grid_of(dims, periods, made.rank)
    return made


def subgrid(state: CommState, whole: Grid, kept: Numbers) -> CommState:
    members, topology = _slice_of_grid(state.local, whole, kept)
    made = state.child(context_for(state, kinds.CART_SUB), members)
    made.topology = topology
    return made


@lru_cache(maxsize=64)
def _slice_of_grid(everyone: RankMap, whole: Grid, kept: Numbers) -> tuple[RankMap, Grid]:
    slabs, length = [range(len(everyone))], len(everyone)
    for extent, own, keep in zip(whole.dims, whole.coords, kept, strict=True):
        length //= extent
        starts = range(0, extent * length, length) if keep else [own * length]
        slabs = [slab[start : start + length] for slab in slabs for start in starts]
    members = everyone.at(chain(*slabs))
    dims, periods = tuple(compress(whole.dims, kept)), tuple(compress(whole.periods, kept))
    return members, grid_of(dims, periods, members.index(process.me))


def graph(state: CommState, ends: Numbers, edges: Numbers, reorder: bool) -> CommState | None:
    members = graph_members(state, ends, edges, reorder)
    if made := _child_if_member(state, kinds.CREATE_GRAPH, members):
        made.topology = Graph(ends, edges, made.rank)
    return made


def graph_of_own_edges(
    state: CommState,
    sources: Sequence[int] | None,
    destinations: Sequence[int] | None,
    weights: tuple[Weights, Weights],
    reorder: bool,
) -> CommState:
    """Where ranks are reordered, each gets the edges that were given for its new number."""
    inward, outward = integers(sources, "sources"), integers(destinations, "destinations")
    check_ranks(inward + outward, state.size)
    both = read_weights(weights[0], len(inward)), read_weights(weights[1], len(outward))
    node = inward, outward, None if both == (None, None) else (both[0] or (), both[1] or ())
    kind, members = kinds.CREATE_DIST_GRAPH_ADJACENT, state.local
    if reorder and _may_reorder(state):
        nodes = objects.allgather(state, node, kind)
        edges = [
            (tail, head, weight)
            for tail, (_, heads, given) in enumerate(nodes)
            for head, weight in zip(heads, (given and given[1]) or repeat(1), strict=False)
        ]
        members = members.at(_order_for(edges, members))
        node = nodes[members.index(process.me)]
    made = state.child(context_for(state, kind), members)
    made.topology = DistributedGraph(*node)
    return made


def graph_of_any_edges(
    state: CommState,
    sources: Sequence[int],
    degrees: Sequence[int],
    destinations: Sequence[int],
    weights: Weights,
    reorder: bool,
) -> CommState:
    """Each rank tells both ends of the edges that it was given."""
    nodes = integers(sources, "sources")
    counts = integers(degrees, "degrees", len(nodes))
    if min(counts, default=0) < 0:
        raise state.fail(ERR_ARG, f"degrees must not be negative, as {min(counts)} is")
    heads = integers(destinations, "destinations", sum(counts))
    tails = tuple(node for node, count in zip(nodes, counts, strict=True) for _ in range(count))
    check_ranks(nodes + heads, state.size)
    given = read_weights(weights, len(heads))

    letters: list[list[tuple[int, int, int]]] = [[] for _ in range(state.size)]
    for edge in zip(tails, heads, given or [1] * len(heads), strict=True):
        for end in set(edge[:2]):
            letters[end].append(edge)
    arrived = objects.alltoall(state, letters, kinds.CREATE_DIST_GRAPH)
    edges = [edge for letter in arrived for edge in letter]
    inward = [(tail, weight) for tail, head, weight in edges if head == state.rank]
    outward = [(head, weight) for tail, head, weight in edges if tail == state.rank]
    own_weights = [weight for _, weight in inward], [weight for _, weight in outward]
    return graph_of_own_edges(
        state,
        [rank for rank, _ in inward],
        [rank for rank, _ in outward],
        (None, None) if given is None else own_weights,
        reorder,
    )
