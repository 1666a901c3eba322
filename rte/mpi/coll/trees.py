"""Patterns of ranks that several algorithms share."""

from collections.abc import Iterator
from functools import lru_cache

from rte.mpi.hints import NamedTuple


def powers_of_two_below(limit: int) -> Iterator[int]:
    return (1 << bit for bit in range((limit - 1).bit_length()))


class Tree(NamedTuple):
    """A rank's part in a k-nomial tree, in which each subtree is a run of consecutive ranks.

    So combining a rank with its children in turn keeps the ranks' order, counted from the root.
    """

    parent: int | None
    children: dict[int, int]  # the size of each one's subtree, the nearest first

    @property
    def size(self) -> int:
        return 1 + sum(self.children.values())


@lru_cache(maxsize=1024)
def tree(rank: int, size: int, root: int, radix: int) -> Tree:
    index = (rank - root) % size
    children: dict[int, int] = {}
    step = 1
    while step < size:
        if digit := index // step % radix:
            return Tree((rank - digit * step) % size, children)
        for child in range(index + step, min(index + radix * step, size), step):
            children[(child + root) % size] = min(step, size - child)
        step *= radix
    return Tree(None, children)
