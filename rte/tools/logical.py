"""A collective's traffic as Open MPI's monitoring books it: as if by direct messages."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rte.mpi.base.constants import IN_PLACE, PROC_NULL, ROOT
from rte.mpi.binding.buffers.region import parse
from rte.mpi.coll.arguments import list_blocks
from rte.mpi.context.state import CommState
from rte.mpi.hooks.events import Call

ONE_TO_ALL, ALL_TO_ONE, ALL_TO_ALL = PATTERNS = "O2A", "A2O", "A2A"
FETCHES = {
    f"Win.{name}"
    for name in (
        "Get",
        "Rget",
        "Get_accumulate",
        "Rget_accumulate",
        "Fetch_and_op",
        "Compare_and_swap",
    )
}
ACCESSES = FETCHES | {"Win.Put", "Win.Rput", "Win.Accumulate", "Win.Raccumulate"}

_ROOTED = {
    **dict.fromkeys(("bcast", "scatter", "scatterv"), ONE_TO_ALL),
    **dict.fromkeys(("gather", "gatherv", "reduce"), ALL_TO_ONE),
}


def traffic(
    call: Call, state: CommState, pickles: dict[int, int]
) -> tuple[str, dict[int, int]] | None:
    """Return the pattern and the bytes for each other rank, unless this rank books nothing.

    A collective on objects has no sizes but those of the `pickles` that passed: by the rank that
    they went to, or the complement of the one that they came from.
    """
    operation = call.name.lower().removeprefix("i")
    pattern = _ROOTED.get(operation, ALL_TO_ALL)
    is_root = call.peer == (ROOT if state.is_inter else state.rank)
    if operation.endswith("_init") or (pattern != ALL_TO_ALL and not is_root):
        return None
    peers: Sequence[int] = range(state.remote_size)
    if operation.startswith("neighbor") and state.topology:
        peers = state.topology.destinations
    if call.name.islower():
        sizes = [pickles.get(~peer if pattern == ALL_TO_ONE else peer, 0) for peer in peers]
    else:
        sizes = _sizes(operation.removeprefix("neighbor_"), call, state, len(peers))
    first = state.rank + 1 if operation.endswith("scan") else 0
    by_rank: Counter[int] = Counter()
    for peer, size in zip(peers, sizes, strict=False):
        if peer != PROC_NULL and peer >= first and (state.is_inter or peer != state.rank):
            by_rank[peer] += size
    return pattern, by_rank


def _sizes(operation: str, call: Call, state: CommState, peers: int) -> list[int]:
    if operation == "barrier":
        return [0] * peers
    names = "self", "buf" if operation == "bcast" else "sendbuf", "recvbuf", "recvcounts"
    given = dict(zip(names, call._arguments, strict=False)) | call._keywords
    source, target = given[names[1]], given.get("recvbuf")
    is_in_place = source is IN_PLACE or source is None
    if operation.startswith("gather"):
        return _blocks(operation, target, peers)
    if operation.startswith("allgather") and is_in_place:
        return [_blocks(operation, target, peers)[state.rank]] * peers
    data = target if is_in_place or operation == "reduce" else source
    if operation == "reduce_scatter" and given.get("recvcounts") is not None:
        return [int(count) * parse(data).layout.size for count in given["recvcounts"]]
    if operation == "reduce_scatter":  # the other ranks' counts are not known here
        return [parse(data).size // peers] * peers
    if operation.startswith(("scatter", "alltoall", "reduce_scatter")):
        return _blocks(operation, data, state.size if operation.endswith("block") else peers)
    return [parse(data).size] * peers


def _blocks(operation: str, buffer: Any, peers: int) -> list[int]:
    return [size for _, size in list_blocks(operation, buffer, peers)]
