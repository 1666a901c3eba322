"""Where a communicator's ranks lie, and the trees among them that collectives follow."""

from __future__ import annotations

from array import array
from collections import defaultdict, namedtuple
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import chain, count

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeVar

    _Item = TypeVar("_Item")

_RADIX_WITHIN_HOST = 8  # there a message costs little beside waiting for a rank, so trees are flat


def powers_of_two_below(limit: int) -> Iterator[int]:
    return (1 << bit for bit in range((limit - 1).bit_length()))


class Tree(namedtuple("Tree", "parent children")):
    """A rank's part in a k-nomial tree, in which each subtree is a run of consecutive ranks.

    So combining a rank with its children in turn keeps the ranks' order, counted from the root.
    """

    __slots__ = ()
    parent: int | None
    children: dict[int, int]  # the size of each one's subtree, the nearest first

    @property
    def size(self) -> int:
        return 1 + sum(self.children.values())


@lru_cache(maxsize=256)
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


_numbers = count(1)  # the engine files plans under that of a place or a neighbourhood


@lru_cache(maxsize=32)
def number_of_neighbourhood(*description: Hashable) -> int:
    """Equal ones share their plans."""
    return next(_numbers)


class Place:
    """All that a plan depends on of its communicator: each rank's host, and any remote group."""

    def __init__(self, rank: int, hosts: Sequence[Hashable], remote_size: int | None) -> None:
        self.rank, self.size, self.hosts, self.number = rank, len(hosts), hosts, next(_numbers)
        self.is_inter, self.peers = remote_size is not None, remote_size or self.size
        host_count = len(set(hosts))
        self.one_host = host_count == 1
        self.is_layered = 1 < host_count < self.size  # several hosts, and some have several ranks
        self.radix = _RADIX_WITHIN_HOST if self.one_host else 2

    @cached_property
    def _host_indexes(self) -> dict[Hashable, int]:
        return {host: index for index, host in enumerate(dict.fromkeys(self.hosts))}

    def host_index(self, rank: int) -> int:
        return self._host_indexes[self.hosts[rank]]

    @cached_property
    def groups(self) -> list[Sequence[int]]:
        """Each host's ranks. Hosts are in the order of their first ranks."""
        groups: dict[Hashable, array[int]] = defaultdict(lambda: array("i"))
        for rank, host in enumerate(self.hosts):
            groups[host].append(rank)
        return list(groups.values())

    @property
    def group(self) -> Sequence[int]:
        """The ranks on this one's host."""
        return self.groups[self.host_index(self.rank)]

    def ranks_on(self, first_host: int, end_host: int) -> list[int]:
        return sorted(chain.from_iterable(self.groups[first_host:end_host]))

    def leaders(self, root: int) -> list[int]:
        """Each host's first rank, but the root on its own host."""
        leaders = [group[0] for group in self.groups]
        leaders[self.host_index(root)] = root
        return leaders

    @cached_property
    def is_consecutive(self) -> bool:
        return all(group[-1] - group[0] == len(group) - 1 for group in self.groups)

    @cached_property
    def is_even(self) -> bool:
        return len(set(map(len, self.groups))) == 1

    @property
    def is_aligned(self) -> bool:
        """Whether each host has the same power of two of consecutive ranks."""
        return self.is_consecutive and self.is_even and len(self.group).bit_count() == 1

    def tree(self, root: int = 0) -> Tree:
        return tree(self.rank, self.size, root, self.radix)

    def tree_by_host(self, root: int = 0, radix: int = 2) -> Tree:
        """A tree that enters each host once. Each subtree is a run of `order_by_host`."""
        if not self.is_layered:
            return tree(self.rank, self.size, root, self.radix if self.one_host else radix)
        groups, group, here = self.groups, self.group, self.host_index(self.rank)
        leaders = self.leaders(root)
        index, leader = group.index(self.rank), group.index(leaders[here])
        parent, below = tree(index, len(group), leader, _RADIX_WITHIN_HOST)
        children = {group[child]: ranks for child, ranks in below.items()}
        if parent is not None:
            return Tree(group[parent], children)
        parent, below = tree(here, len(groups), self.host_index(root), radix)
        for child, hosts in below.items():
            children[leaders[child]] = sum(map(len, _from(groups, child)[:hosts]))
        return Tree(None if parent is None else leaders[parent], children)

    def order_by_host(self, root: int) -> list[int]:
        if not self.is_layered:
            return _from(range(self.size), root)
        first, *others = _from(self.groups, self.host_index(root))
        return [*_from(first, first.index(root)), *chain.from_iterable(others)]


def _from(items: Sequence[_Item], start: int) -> list[_Item]:
    return [*items[start:], *items[:start]]


@lru_cache(maxsize=32)
def place_of(rank: int, packed_hosts: bytes, remote_size: int | None) -> Place:
    """Equal places share their plans."""
    return Place(rank, memoryview(packed_hosts).cast("i"), remote_size)
