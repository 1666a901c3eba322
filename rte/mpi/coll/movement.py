"""Algorithms for the collectives that only move data.

Those that take `Blocks` serve the plain, v and w forms alike. A size of None stands for IN_PLACE.
"""

from collections.abc import Iterable, Sequence

from rte.mpi.coll.plan import INPUT, NOTHING, OUTPUT, Piece, Planner
from rte.mpi.coll.trees import binomial_tree, powers_of_two_below

Blocks = int | tuple[Piece, ...]  # one for each peer: all of this size and in a row, or as listed

_SMALL_ALLGATHER = 32 * 1024  # in all
_LARGE_BCAST = 512 * 1024
_PEERS_A_ROUND = 32


def pieces(slot: int, blocks: Blocks, count: int) -> Sequence[Piece]:
    if isinstance(blocks, int):
        return [Piece(slot, index * blocks, blocks) for index in range(count)]
    return blocks


def exchange(
    p: Planner, sends: Iterable[tuple[int, Piece]], receives: Iterable[tuple[int, Piece]]
) -> None:
    """Start all these at once. Both ends know which pieces are empty, so those are left out."""
    for peer, piece in receives:
        if piece.size:
            p.receive(piece, peer)
    for peer, piece in sends:
        if piece.size:
            p.send(piece, peer)


def idle(p: Planner) -> None:
    """The part of a rank that gave PROC_NULL as the root."""


def barrier(p: Planner) -> None:
    if p.is_inter:
        barrier(p.within_group())
        if p.rank == 0:
            p.send(NOTHING, 0)
            p.receive(NOTHING, 0)
            p.wait()
        spread(p.within_group(), NOTHING, 0)
        return
    for distance in powers_of_two_below(p.size):
        p.send(NOTHING, (p.rank + distance) % p.size)
        p.receive(NOTHING, (p.rank - distance) % p.size)
        p.wait()


def bcast(p: Planner, size: int, root: int, is_root: bool) -> None:
    data = Piece(INPUT, 0, size)
    if not p.is_inter:
        spread(p, data, root)
    elif is_root:
        p.send(data, 0)
    else:
        if p.rank == 0:
            p.receive(data, root)
            p.wait()
        spread(p.within_group(), data, 0)


def spread(p: Planner, data: Piece, root: int) -> None:
    """Broadcast within a group."""
    if data.size >= _LARGE_BCAST and p.size > 2 and not p.one_host:
        shares = data.split_evenly(p.size)  # so that no link carries more than twice the data
        if p.rank == root:
            exchange(p, _others(p, shares), [])
        else:
            p.receive(shares[p.rank], root)
        p.wait()
        _pass_round_ring(p, shares, complete=root)
        return
    parent, children = binomial_tree(p.rank, p.size, root)
    if parent is not None:
        p.receive(data, parent)
        p.wait()
    for child in reversed(children):
        p.send(data, child)


def send_to_root(p: Planner, size: int, root: int) -> None:
    exchange(p, [(root, Piece(INPUT, 0, size))], [])


def gather_at_root(p: Planner, size: int | None, blocks: Blocks) -> None:
    targets = pieces(OUTPUT, blocks, p.peers)
    exchange(p, [], _others(p, targets))
    if size is not None:
        p.copy(Piece(INPUT, 0, size), targets[p.rank])


def receive_from_root(p: Planner, size: int, root: int) -> None:
    exchange(p, [], [(root, Piece(OUTPUT, 0, size))])


def scatter_from_root(p: Planner, blocks: Blocks, size: int | None) -> None:
    sources = pieces(INPUT, blocks, p.peers)
    exchange(p, _others(p, sources), [])
    if size is not None:
        p.copy(sources[p.rank], Piece(OUTPUT, 0, size))


def allgather(p: Planner, size: int | None, blocks: Blocks) -> None:
    targets = pieces(OUTPUT, blocks, p.peers)
    own = targets[p.rank] if size is None else Piece(INPUT, 0, size)
    if p.is_inter:
        exchange(p, [(peer, own) for peer in range(p.peers)], enumerate(targets))
        return
    p.copy(own, targets[p.rank])
    if isinstance(blocks, int) and blocks * p.size <= _SMALL_ALLGATHER:
        _allgather_by_doubling(p, blocks)
    else:
        share_blocks(p, targets)


def _allgather_by_doubling(p: Planner, block: int) -> None:
    """A rank holds the blocks from its own on, and each round doubles their number."""

    def stretches(first: int, count: int) -> list[Piece]:
        before_end = min(count, p.size - first)
        runs = ((first, before_end), (0, count - before_end))
        return [Piece(OUTPUT, start * block, length * block) for start, length in runs]

    for held in powers_of_two_below(p.size):
        count = min(held, p.size - held)
        behind, ahead = (p.rank - held) % p.size, (p.rank + held) % p.size
        sends = [(behind, piece) for piece in stretches(p.rank, count)]
        exchange(p, sends, [(ahead, piece) for piece in stretches(ahead, count)])
        p.wait()


def share_blocks(p: Planner, blocks: Sequence[Piece]) -> None:
    """Give every rank all the blocks, of which each has its own."""
    if p.one_host:
        _shift_all(p, [blocks[p.rank]] * p.size, blocks)
    else:
        _pass_round_ring(p, blocks)


def _pass_round_ring(p: Planner, blocks: Sequence[Piece], complete: int | None = None) -> None:
    """Needs only two connections a rank. The rank that is `complete` has all blocks already."""
    left, right = (p.rank - 1) % p.size, (p.rank + 1) % p.size
    for step in range(p.size - 1):
        sends = [(right, blocks[p.rank - step])] if right != complete else []
        exchange(p, sends, [(left, blocks[left - step])] if p.rank != complete else [])
        p.wait()


def alltoall(p: Planner, send_blocks: Blocks | None, receive_blocks: Blocks) -> None:
    targets = pieces(OUTPUT, receive_blocks, p.peers)
    if send_blocks is not None:
        sources = pieces(INPUT, send_blocks, p.peers)
    else:
        sources = [
            piece if peer == p.rank else p.scratch(piece.size) for peer, piece in enumerate(targets)
        ]
        for target, source in zip(targets, sources, strict=True):
            p.copy(target, source)
    if p.is_inter:
        exchange(p, enumerate(sources), enumerate(targets))
    else:
        p.copy(sources[p.rank], targets[p.rank])
        _shift_all(p, sources, targets)


def _shift_all(p: Planner, sources: Sequence[Piece], targets: Sequence[Piece]) -> None:
    """Exchange with all the others, each rank starting from its own neighbour."""
    for first in range(1, p.size, _PEERS_A_ROUND):
        shifts = range(first, min(first + _PEERS_A_ROUND, p.size))
        ahead = [(p.rank + shift) % p.size for shift in shifts]
        behind = [(p.rank - shift) % p.size for shift in shifts]
        exchange(p, [(to, sources[to]) for to in ahead], [(of, targets[of]) for of in behind])
        p.wait()


def _others(p: Planner, blocks: Sequence[Piece]) -> list[tuple[int, Piece]]:
    return [(peer, piece) for peer, piece in enumerate(blocks) if p.is_inter or peer != p.rank]
