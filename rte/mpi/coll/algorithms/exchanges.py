"""Allgather and Alltoall.

An allgather takes the rank's `own` data, which may be its block itself. The rank that is
`complete`, if any, has all the blocks already.
"""

from collections.abc import Sequence

from rte.mpi.coll.plan import Piece, Planner, joined
from rte.mpi.context.placement import powers_of_two_below

_PEERS_A_ROUND = 32


def allgather_direct(
    p: Planner, own: Piece, blocks: Sequence[Piece], complete: int | None = None
) -> None:
    """Each rank sends its block to every other: p messages and n bytes."""
    for number, (ahead, behind) in enumerate(_rounds(p)):
        sends = [(peer, own) for peer in ahead if peer != complete]
        p.exchange(sends, [(peer, blocks[peer]) for peer in behind if p.rank != complete])
        if number == 0:
            p.copy(own, blocks[p.rank])
        p.wait()


def allgather_bruck(
    p: Planner, own: Piece, blocks: Sequence[Piece], complete: int | None = None
) -> None:
    """log p rounds, each doubling the blocks that a rank holds from its own on: n bytes."""
    row = p.row_for(blocks)
    p.copy(own, row[p.rank])

    def stretches(first: int, count: int) -> list[Piece]:
        parts = row[first : first + count], row[: max(first + count - p.size, 0)]
        return [joined(part) for part in parts if part]

    for held in powers_of_two_below(p.size):
        count = min(held, p.size - held)
        behind, ahead = (p.rank - held) % p.size, (p.rank + held) % p.size
        p.exchange(
            [(behind, piece) for piece in stretches(p.rank, count) if behind != complete],
            [(ahead, piece) for piece in stretches(ahead, count) if p.rank != complete],
        )
        p.wait()
    p.copy_each(row, blocks)


def allgather_ring(
    p: Planner, own: Piece, blocks: Sequence[Piece], complete: int | None = None
) -> None:
    """p rounds and n bytes, with two connections a rank."""
    p.copy(own, blocks[p.rank])
    left, right = (p.rank - 1) % p.size, (p.rank + 1) % p.size
    for step in range(p.size - 1):
        sends = [(right, blocks[p.rank - step])] if right != complete else []
        p.exchange(sends, [(left, blocks[left - step])] if p.rank != complete else [])
        p.wait()


def allgather_hierarchical(p: Planner, own: Piece, blocks: Sequence[Piece]) -> None:
    """A gather on each host, an allgather among the leaders, and a broadcast on each host."""
    place, (host, leaders) = p.place, p.layers()
    order = [rank for group in place.groups for rank in group]
    in_order = [blocks[rank] for rank in order]
    row = p.row_for(in_order)
    place_of = dict(zip(order, row, strict=True))
    p.copy(own, place_of[p.rank])

    ours, tree = [place_of[rank] for rank in place.group], host.place.tree()
    host.exchange([], [(child, joined(ours[child:][:n])) for child, n in tree.children.items()])
    host.wait()
    if tree.parent is not None:
        host.exchange([(tree.parent, joined(ours[host.rank :][: tree.size]))])
        host.wait()
    if leaders and leaders.size > 1:
        by_host = [joined([place_of[group[0]], place_of[group[-1]]]) for group in place.groups]
        leaders.run("allgather", by_host[leaders.rank], by_host)
    host.run("bcast", joined(row))
    p.copy_each(row, in_order)


def alltoall_direct(p: Planner, sources: Sequence[Piece], targets: Sequence[Piece]) -> None:
    """Each rank sends to every other, starting from its own neighbour: p messages."""
    for number, (ahead, behind) in enumerate(_rounds(p)):
        p.exchange([(to, sources[to]) for to in ahead], [(of, targets[of]) for of in behind])
        if number == 0:
            p.copy(sources[p.rank], targets[p.rank])
        p.wait()


def alltoall_bruck(p: Planner, sources: Sequence[Piece], targets: Sequence[Piece]) -> None:
    """For equal blocks. One that must go d ranks ahead makes a hop for each bit of d.

    So there are log p rounds, each with half of the blocks.
    """
    held = p.scratch(*[targets[0]] * p.size)  # by the distance to go
    outgoing, incoming = (p.scratch(*[targets[0]] * (p.size // 2)) for _ in range(2))
    p.copy_each([*sources[p.rank :], *sources[: p.rank]], held.blocks())
    for bit in powers_of_two_below(p.size):
        runs = [held.cut(start, min(bit, p.size - start)) for start in range(bit, p.size, 2 * bit)]
        sent, got = (each.split(run.length for run in runs) for each in (outgoing, incoming))
        p.copy_each(runs, sent)
        ahead, behind = (p.rank + bit) % p.size, (p.rank - bit) % p.size
        p.exchange([(ahead, joined(sent))], [(behind, joined(got))])
        p.wait()
        p.copy_each(got, runs)
    p.copy_each(held.blocks(), [targets[p.rank - distance] for distance in range(p.size)])


def alltoall_node_aware(p: Planner, sources: Sequence[Piece], targets: Sequence[Piece]) -> None:
    """For equal blocks: three rounds, and one message between each two hosts.

    A host's ranks deal out the other hosts. Each collects all that its own host has for its hosts,
    swaps that for what they have for its own, and hands it round.
    """
    groups, ours, here = p.place.groups, p.place.group, p.place.host_index(p.rank)
    others = [(here + shift) % len(groups) for shift in range(1, len(groups))]
    mine = [host for host in others if ours[host % len(ours)] == p.rank]
    like = targets[0]

    outgoing = {host: p.scratch(*[like] * (len(ours) * len(groups[host]))) for host in mine}
    for host in sorted(others):
        blocks = [sources[rank] for rank in groups[host]]
        row = p.row_for(blocks)
        p.copy_each(blocks, row)
        p.exchange([(ours[host % len(ours)], joined(row))])
    for host in sorted(mine):
        p.exchange(
            [], zip(ours, outgoing[host].split([len(groups[host])] * len(ours)), strict=True)
        )
    p.wait()

    incoming = {host: p.scratch(*[like] * outgoing[host].length) for host in mine}
    partner = {host: groups[host][here % len(groups[host])] for host in mine}
    p.exchange(
        [(partner[host], outgoing[host]) for host in mine],
        [(partner[host], incoming[host]) for host in mine],
    )
    alltoall_direct(
        p.among(ours), [sources[rank] for rank in ours], [targets[rank] for rank in ours]
    )

    for host in sorted(mine):  # `incoming` goes by sender, and `outgoing` now by receiver
        senders, arrived = len(groups[host]), incoming[host].blocks()
        by_receiver = outgoing[host].split([senders] * len(ours))
        for index, column in enumerate(by_receiver):
            p.copy_each(arrived[index :: len(ours)], column.blocks())
        p.exchange(zip(ours, by_receiver, strict=True))
    wanted = {host: [targets[rank] for rank in groups[host]] for host in sorted(others)}
    rows = {host: p.row_for(blocks) for host, blocks in wanted.items()}
    p.exchange([], [(ours[host % len(ours)], joined(row)) for host, row in rows.items()])
    p.wait()
    for host, row in rows.items():
        p.copy_each(row, wanted[host])


def _rounds(p: Planner) -> list[tuple[list[int], list[int]]]:
    """All other ranks, a few at a time: those to send to, and those that send to us meanwhile."""
    shifts = range(1, p.size)
    batches = [
        shifts[first:][:_PEERS_A_ROUND] for first in range(0, len(shifts) or 1, _PEERS_A_ROUND)
    ]
    return [
        ([(p.rank + by) % p.size for by in batch], [(p.rank - by) % p.size for by in batch])
        for batch in batches
    ]
