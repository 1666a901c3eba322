"""Barrier, and the algorithms that move data to or from a root."""

from collections.abc import Iterator, Sequence

from rte.mpi.coll.plan import NOTHING, Piece, Planner, joined
from rte.mpi.context.placement import Tree, powers_of_two_below

_WIDE = 16  # the radix for Gather and Scatter, in which the root moves n bytes whatever the tree


def barrier_dissemination(p: Planner) -> None:
    """log p rounds, in each of which every rank sends."""
    for distance in powers_of_two_below(p.size):
        p.send(NOTHING, (p.rank + distance) % p.size)
        p.receive(NOTHING, (p.rank - distance) % p.size)
        p.wait()


def barrier_hierarchical(p: Planner) -> None:
    """Each host's ranks report to their leader, which releases them: log h rounds between hosts."""
    host, leaders = p.layers()
    fan_in(host)
    if leaders:
        barrier_dissemination(leaders)
    bcast_knomial(host, NOTHING)


def fan_in(p: Planner) -> None:
    """The root goes on only when all have got here."""
    parent, children = p.place.tree_by_host(p.root)
    for child in children:
        p.receive(NOTHING, child)
    p.wait()
    if parent is not None:
        p.send(NOTHING, parent)


def bcast_knomial(p: Planner, data: Piece) -> None:
    """log h rounds between hosts, each of n bytes."""
    parent, children = p.place.tree_by_host(p.root)
    if parent is not None:
        p.receive(data, parent)
        p.wait()
    for child in reversed(children):
        p.send(data, child)


def bcast_hierarchical(p: Planner, data: Piece) -> None:
    """Among the leaders, and then on each host."""
    host, leaders = p.layers()
    if leaders:
        leaders.run("bcast", data)
    host.run("bcast", data)


def bcast_van_de_geijn(p: Planner, data: Piece) -> None:
    """A binomial scatter and an allgather: 2n bytes."""
    p = p.among([*range(p.root, p.size), *range(p.root)])
    tree = p.place.tree()
    if tree.parent is not None:
        p.exchange([], [(tree.parent, data.portion(p.rank, tree.size, p.size))])
        p.wait()
    below = reversed(tree.children.items())
    p.exchange((child, data.portion(child, count, p.size)) for child, count in below)
    p.wait()
    shares = data.split_evenly(p.size)
    p.run("allgather", shares[p.rank], shares, 0)


def gather_linear(p: Planner, own: Piece, targets: Sequence[Piece]) -> None:
    """One round, in which the root receives p messages."""
    if p.rank != p.root:
        p.exchange([(p.root, own)])
        return
    p.copy(own, targets[p.rank])
    p.exchange([], _others(p, targets))


def gather_knomial(p: Planner, own: Piece, targets: Sequence[Piece]) -> None:
    """For equal blocks: log16 h rounds between hosts, with one message from each."""
    tree = p.place.tree_by_host(p.root, _WIDE)
    if tree.parent is not None:
        held = p.scratch(*[own] * tree.size) if tree.children else own
        first, *rest = held.split([1, *tree.children.values()])
        p.copy(own, first)
        p.exchange([], zip(tree.children, rest, strict=True))
        p.wait()
        p.exchange([(tree.parent, held)])
        return
    p.copy(own, targets[p.rank])
    subtrees = [(child, below, p.row_for(below)) for child, below in _subtrees(p, tree, targets)]
    p.exchange([], [(child, joined(row)) for child, _, row in subtrees])
    p.wait()
    for _, below, row in subtrees:
        p.copy_each(row, below)


def scatter_linear(p: Planner, sources: Sequence[Piece], own: Piece) -> None:
    """One round, in which the root sends p messages."""
    if p.rank != p.root:
        p.exchange([], [(p.root, own)])
        return
    p.exchange(_others(p, sources))
    p.copy(sources[p.rank], own)


def scatter_knomial(p: Planner, sources: Sequence[Piece], own: Piece) -> None:
    """For equal blocks: log16 h rounds between hosts, with one message to each."""
    tree = p.place.tree_by_host(p.root, _WIDE)
    if tree.parent is not None:
        held = p.scratch(*[own] * tree.size) if tree.children else own
        p.exchange([], [(tree.parent, held)])
        p.wait()
        first, *rest = held.split([1, *tree.children.values()])
        p.exchange(reversed(list(zip(tree.children, rest, strict=True))))
        p.copy(first, own)
        return
    for child, below in reversed(list(_subtrees(p, tree, sources))):
        row = p.row_for(below)
        p.copy_each(below, row)
        p.exchange([(child, joined(row))])
    p.copy(sources[p.rank], own)


def _subtrees(p: Planner, tree: Tree, blocks: Sequence[Piece]) -> Iterator[tuple[int, list[Piece]]]:
    """At the root: each child, with the blocks of its subtree in the order in which they travel."""
    order, start = p.place.order_by_host(p.root), 1
    for child, count in tree.children.items():
        yield child, [blocks[rank] for rank in order[start : start + count]]
        start += count


def _others(p: Planner, blocks: Sequence[Piece]) -> list[tuple[int, Piece]]:
    return [(peer, piece) for peer, piece in enumerate(blocks) if peer != p.rank]
