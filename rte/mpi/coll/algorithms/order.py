"""The order in which reductions combine the ranks' data, which decides the bits of a result.

It is one binary tree, which depends on the number of ranks alone. As many players as the largest
power of two meet in a perfect tree, and the first players are pairs of ranks: with six ranks it is
``((0 1) (2 3)) (4 5)``. Each subtree is a run of ranks, so an operation need not commute.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence

from rte.mpi.coll.plan import Piece, Planner, joined

Subtree = tuple[int, int]  # its first rank, and the one after its last


class Order:
    def __init__(self, size: int) -> None:
        self.size, self.players = size, 1 << size.bit_length() - 1
        self._pairs = size - self.players

    def player_of(self, rank: int) -> int:
        return rank // 2 if rank < 2 * self._pairs else rank - self._pairs

    def ranks_of(self, player: int, count: int = 1) -> range:
        """Those of so many players from this one on."""
        end = player + count
        return range(player + min(player, self._pairs), end + min(end, self._pairs))

    def halves(self, first: int, end: int) -> tuple[Subtree, Subtree]:
        middle = self.ranks_of((self.player_of(first) + self.player_of(end)) // 2).start
        middle = first + 1 if end - first == 2 else middle
        return (first, middle), (middle, end)

    def descend(self, subtree: Subtree, levels: int) -> list[Subtree]:
        """The subtrees so many levels below this one."""
        if not levels or subtree[1] - subtree[0] == 1:
            return [subtree]
        return [below for half in self.halves(*subtree) for below in self.descend(half, levels - 1)]

    def cover(self, ranks: Sequence[int], within: Subtree | None = None) -> list[Subtree]:
        """The fewest subtrees that hold exactly these ranks, which are in ascending order."""
        first, end = within or (0, self.size)
        present = bisect_left(ranks, end) - bisect_left(ranks, first)
        if present in (0, end - first):
            return [(first, end)] if present else []
        return [subtree for half in self.halves(first, end) for subtree in self.cover(ranks, half)]


class Partials:
    """What a rank holds of a reduction: the result of each of some subtrees.

    Where hosts do not line up with the tree, their leaders hold and pass on several.
    """

    def __init__(self, p: Planner, source: Piece, target: Piece) -> None:
        self._order, self._source, self._target = Order(p.size), source, target
        self._held = {(p.rank, p.rank + 1): source}

    def send(self, p: Planner, peer: int) -> None:
        pieces = [self._held[subtree] for subtree in sorted(self._held)]
        row = p.row_for(pieces)
        p.copy_each(pieces, row)
        p.send(joined(row), peer)

    def receive(self, p: Planner, ranks: Sequence[int], peer: int) -> None:
        """Take what a peer holds, which is the part of these ranks."""
        subtrees = self._order.cover(ranks)
        row = p.scratch(*[self._source] * len(subtrees))
        self._held.update(zip(subtrees, row.blocks(), strict=True))
        p.receive(row, peer)

    def add(self, rank: int, piece: Piece) -> None:
        """That rank's own data has come into a piece that may be overwritten."""
        self._held[rank, rank + 1] = piece

    def combine(self, p: Planner) -> None:
        """Wait, and merge subtrees as far as possible. The whole tree's result is the target."""
        p.wait()
        whole = 0, self._order.size
        if self._merge(p, whole, sorted(first for first, _ in self._held)):
            p.copy(self._held[whole], self._target)
            self._held[whole] = self._target

    def _merge(self, p: Planner, subtree: Subtree, firsts: list[int]) -> bool:
        if subtree in self._held:
            return True
        first, end = subtree
        if bisect_left(firsts, first) == bisect_left(firsts, end):
            return False
        halves = self._order.halves(first, end)
        if sum(self._merge(p, half, firsts) for half in halves) < 2:
            return False
        left, right = map(self._held.pop, halves)
        spare = right if left == self._source else left
        self._held[subtree] = self._target if end - first == self._order.size else spare
        p.reduce(self._held[subtree], left, right)
        return True
