"""Patterns of ranks that several algorithms share."""

from collections.abc import Iterator


def powers_of_two_below(limit: int) -> Iterator[int]:
    return (1 << bit for bit in range((limit - 1).bit_length()))


def binomial_tree(rank: int, size: int, root: int) -> tuple[int | None, list[int]]:
    """A rank's parent, and its children from the nearest to the farthest.

    Each subtree is a run of consecutive ranks, counted from the root, so that combining a rank
    with its children in turn keeps their order.
    """
    index = (rank - root) % size
    reach = index & -index or size
    parent = (index - reach + root) % size if index else None
    steps = powers_of_two_below(min(reach, size - index))
    return parent, [(rank + step) % size for step in steps]
