"""Reduce, Allreduce and Reduce_scatter.

A source and a target are contiguous, and apart unless they are the same piece. All algorithms
combine in the one `order`, except that the hierarchical ones apply it to each host and then to the
hosts. Every rank ends with a copy of one result, or computes it from the same operands.
"""

from collections.abc import Callable, Sequence

from rte.mpi.coll.algorithms.exchanges import allgather_direct, alltoall_direct
from rte.mpi.coll.algorithms.order import Order, Partials, Subtree
from rte.mpi.coll.algorithms.rooted import gather_linear
from rte.mpi.coll.plan import NOTHING, Piece, Planner, joined
from rte.mpi.context.placement import powers_of_two_below

# The ranks whose data is with a run of a group's members, given as for `range`.
Members = Callable[[int, int], Sequence[int]]


def reduce_knomial(p: Planner, source: Piece, target: Piece) -> None:
    """log p rounds, or a third of that within a host, each of n bytes."""
    _fan_in(p, Partials(p, source, target), range)


def reduce_hierarchical(p: Planner, source: Piece, target: Piece) -> None:
    """On each host, and then among the leaders."""
    host, leaders = p.layers()
    subtotal = target if p.rank == p.root else p.scratch(source) if leaders else NOTHING
    host.run("reduce", source, subtotal)
    if leaders:
        p.wait()
        leaders.run("reduce", subtotal, target)


def reduce_by_subtrees(p: Planner, source: Piece, target: Piece) -> None:
    """Like the hierarchical one, but in the one order: each subtree that is apart costs n bytes."""
    partials, (host, leaders) = Partials(p, source, target), p.layers()
    _fan_in(host, partials, lambda first, end: p.place.group[first:end])
    if leaders:
        _fan_in(leaders, partials, p.place.ranks_on)


def reduce_direct(p: Planner, source: Piece, target: Piece) -> None:
    """Each rank combines one share, and sends it to the root: p messages and n bytes."""
    sources = source.split_evenly(p.size)
    targets = target.split_evenly(p.size)
    share = targets[p.rank] if p.rank == p.root else p.scratch(sources[p.rank])
    reduce_scatter_direct(p, sources, share)
    gather_linear(p, share, targets)


def reduce_rabenseifner(p: Planner, source: Piece, target: Piece) -> None:
    """Recursive halving, and a binomial gather: 2 log p rounds and 2n bytes."""
    total = target if p.rank == p.root else p.scratch(source)
    order = Order(p.size)
    apart = order.player_of(p.rank) ^ order.player_of(p.root)
    for bit, partner, kept, given in reversed(_halve(p, source, total)):
        if apart & bit:
            p.send(kept, partner)
            return
        p.receive(given, partner)
        p.wait()


def allreduce_recursive_doubling(p: Planner, source: Piece, target: Piece) -> None:
    """log p rounds, each of n bytes."""
    _double(p, Partials(p, source, target), range, target)


def allreduce_hierarchical(p: Planner, source: Piece, target: Piece) -> None:
    """A reduction on each host, one among the leaders, and a broadcast on each host."""
    host, leaders = p.layers()
    host.run("reduce", source, target)
    p.wait()
    if leaders and leaders.size > 1:
        leaders.run("allreduce", target, target)
        p.wait()
    host.run("bcast", target)


def allreduce_by_subtrees(p: Planner, source: Piece, target: Piece) -> None:
    """Like the hierarchical one, but in the one order: each subtree that is apart costs n bytes."""
    partials, (host, leaders) = Partials(p, source, target), p.layers()
    _fan_in(host, partials, lambda first, end: p.place.group[first:end])
    if leaders:
        _double(leaders, partials, p.place.ranks_on, target)
    p.wait()
    host.run("bcast", target)


def allreduce_multi_leader(p: Planner, source: Piece, target: Piece) -> None:
    """For hosts with equally many ranks. Each rank leads for one share, so all use the network."""
    host = p.among(p.place.group)
    shares = target.split_evenly(host.size)
    own = shares[host.rank]
    reduce_scatter_direct(host, source.split_evenly(host.size), own)
    p.among([group[host.rank] for group in p.place.groups]).run("allreduce", own, own)
    p.wait()
    allgather_direct(host, own, shares)


def allreduce_direct(p: Planner, source: Piece, target: Piece) -> None:
    """Each rank combines one share, and sends it to all: 2p messages and 2n bytes."""
    shares = target.split_evenly(p.size)
    reduce_scatter_direct(p, source.split_evenly(p.size), shares[p.rank])
    allgather_direct(p, shares[p.rank], shares)


def allreduce_rabenseifner(p: Planner, source: Piece, target: Piece) -> None:
    """Recursive halving, and then doubling: 2 log p rounds and 2n bytes, or 3n in a pair."""
    for _, partner, kept, given in reversed(_halve(p, source, target)):
        p.send(kept, partner)
        p.receive(given, partner)
        p.wait()
    _share_within_pair(p, target)


def reduce_scatter_direct(p: Planner, sources: Sequence[Piece], target: Piece) -> None:
    """Each rank gets one block from every rank, and combines them: p messages and n bytes."""
    own = sources[p.rank]
    partials, rooms = Partials(p, own, target), [own] * p.size
    for shift in range(1, p.size):
        peer = (p.rank - shift) % p.size
        rooms[peer] = target if shift == 1 and target != own else p.scratch(own)
        partials.add(peer, rooms[peer])
    alltoall_direct(p, sources, rooms)
    partials.combine(p)


def reduce_scatter_by_allreduce(p: Planner, sources: Sequence[Piece], target: Piece) -> None:
    """Every rank gets the whole result, and keeps its block: log p rounds."""
    totals = p.scratch(*sources)
    p.run("allreduce", joined(sources), totals)
    p.wait()
    p.copy(totals.cut(p.rank, 1), target)


def _fan_in(p: Planner, partials: Partials, members: Members) -> None:
    """Bring all partial results to the root, up the tree of the group's own order."""
    order, levels = Order(p.size), 3 if p.place.one_host else 1

    def holder(subtree: Subtree) -> int:
        return p.root if subtree[0] <= p.root < subtree[1] else subtree[0]

    path = [(0, p.size)]
    while path[-1] != (p.rank, p.rank + 1):
        path += [each for each in order.descend(path[-1], levels) if each[0] <= p.rank < each[1]]
    for subtree in reversed(path):
        if holder(subtree) != p.rank:
            partials.send(p, holder(subtree))
            return
        for below in order.descend(subtree, levels):
            if holder(below) != p.rank:
                partials.receive(p, members(*below), holder(below))
        partials.combine(p)


def _double(p: Planner, partials: Partials, members: Members, target: Piece) -> None:
    order = Order(p.size)
    player = order.player_of(p.rank)
    first, *second = order.ranks_of(player)
    if p.rank != first:
        partials.send(p, first)
    else:
        for rank in second:
            partials.receive(p, members(rank, rank + 1), rank)
        partials.combine(p)
        for bit in powers_of_two_below(order.players):
            partner, theirs = (
                order.ranks_of(player ^ bit)[0],
                order.ranks_of(player & -bit ^ bit, bit),
            )
            partials.send(p, partner)
            partials.receive(p, members(theirs.start, theirs.stop), partner)
            partials.combine(p)
    _share_within_pair(p, target)


def _share_within_pair(p: Planner, result: Piece) -> None:
    order = Order(p.size)
    first, *second = order.ranks_of(order.player_of(p.rank))
    p.wait()
    if p.rank != first:
        p.receive(result, first)
    elif second:
        p.send(result, second[0])


def _halve(p: Planner, source: Piece, total: Piece) -> list[tuple[int, int, Piece, Piece]]:
    """Leave each player with a share of the total. The root plays for its pair, or else the first.

    Returns each round's bit and partner, with the pieces of the total that were kept and given.
    """
    order = Order(p.size)

    def seat(player: int) -> int:
        ranks = order.ranks_of(player)
        return p.root if p.root in ranks else ranks[0]

    def combine(piece: Piece, ours: Piece, partner: int) -> None:
        theirs = p.scratch(piece) if piece == ours else piece
        p.receive(theirs, partner)
        p.wait()
        p.reduce(piece, *((ours, theirs) if p.rank < partner else (theirs, ours)))

    player = order.player_of(p.rank)
    if seat(player) != p.rank:
        p.send(source, seat(player))
        return []
    for other in set(order.ranks_of(player)) - {p.rank}:
        combine(total, source, other)
        source = total

    rounds, first, count = [], 0, order.players
    for bit in powers_of_two_below(order.players):
        count //= 2
        first, other = (first + count, first) if player & bit else (first, first + count)
        partner = seat(player ^ bit)
        kept, given = (total.portion(start, count, order.players) for start in (first, other))
        p.send(source.portion(other, count, order.players), partner)
        combine(kept, source.portion(first, count, order.players), partner)
        rounds.append((bit, partner, kept, given))
        source = total
    return rounds
