"""The shape of the tree. These functions only compute."""

from collections.abc import Sequence
from itertools import count, pairwise
from typing import TypeVar

Item = TypeVar("Item")


def width(hosts: int, radix: int) -> int:
    """Return the fewest branches at each fork that leave the tree as shallow as `radix` allows."""
    if radix == 1:
        return 1
    depth = next(levels for levels in count(1) if _capacity(radix, levels) >= hosts)
    return next(each for each in count(1) if _capacity(each, depth) >= hosts)


def branches(hosts: Sequence[Item], radix: int, room: int) -> list[Sequence[Item]]:
    """Cut hosts into at most `room` runs of neighbours. The first of each is to start the rest."""
    parts = min(width(len(hosts), radix), max(room, 1), len(hosts))
    bounds = [len(hosts) * part // parts for part in range(parts + 1)] if parts else []
    return [hosts[start:end] for start, end in pairwise(bounds)]


def _capacity(radix: int, depth: int) -> int:
    return sum(radix**level for level in range(1, depth + 1))
