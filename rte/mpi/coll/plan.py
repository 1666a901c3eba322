"""The language in which algorithms write a collective's steps.

A plan has no sizes. It names blocks of the call's buffers, and even shares of them.
"""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import accumulate, pairwise

from rte.base.record import Record
from rte.mpi.context.placement import Place

SEND, RECEIVE, SEND_IF_ANY, RECEIVE_IF_ANY = "send", "receive", "send if any", "receive if any"
COPY, REDUCE, WAIT = "copy", "reduce", "wait"
NONE, INPUT, OUTPUT, SCRATCH = "none", "input", "output", "scratch"  # slots

Algorithm = Callable[..., None]
Table = Mapping[str, Sequence[tuple[Algorithm, Callable[["Planner"], bool]]]]


class Piece(namedtuple("Piece", "slot first length share shares parts", defaults=(0, 1, 0, 0, 0))):
    """Blocks of a slot that lie in a row or, unless `parts` is 0, some even shares of them."""

    __slots__ = ()
    slot: str
    first: int
    length: int
    share: int
    shares: int
    parts: int

    def cut(self, first: int, length: int) -> Piece:
        return Piece(self.slot, self.first + first, length)

    def split(self, lengths: Iterable[int]) -> list[Piece]:
        return [self.cut(start, end - start) for start, end in pairwise([0, *accumulate(lengths)])]

    def blocks(self) -> list[Piece]:
        return [self.cut(index, 1) for index in range(self.length)]

    def portion(self, first: int, count: int, parts: int) -> Piece:
        """So many of its `parts` even shares. No share divides an item of a reduction."""
        share, shares, whole = self[3:] if self.parts else (0, 1, 1)
        return Piece(*self[:3], share * parts + first * shares, count * shares, whole * parts)

    def split_evenly(self, parts: int) -> list[Piece]:
        return [self.portion(index, 1, parts) for index in range(parts)]

    def followed_by(self, other: Piece) -> Piece | None:
        """Both as one piece, if the other starts where this one ends."""
        if not self.parts:
            follows = other == (self.slot, self.first + self.length, other.length, 0, 0, 0)
            return Piece(self.slot, self.first, self.length + other.length) if follows else None
        follows = other == (*self[:3], self.share + self.shares, other.shares, self.parts)
        return Piece(*self[:4], self.shares + other.shares, self.parts) if follows else None


NOTHING = Piece(NONE, 0, 0)


def joined(pieces: Sequence[Piece]) -> Piece:
    """Pieces that are known to lie in a row, as one."""
    if not pieces:
        return NOTHING
    first, last = pieces[0], pieces[-1]
    if first.parts:
        return Piece(*first[:4], last.share + last.shares - first.share, first.parts)
    return first.cut(0, last.first + last.length - first.first)


class Shape(Record):
    """All that a plan depends on of its call."""

    name: str
    size: int  # by which the algorithm is chosen; `table` says which it is for each collective
    root: int = 0
    in_place: bool = False
    commutes: bool = False
    strided: bool = False  # a reduction's data must be packed first
    in_a_row: bool = False  # each block of an Allgather's output follows the one before


class Plan:
    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.steps: list[tuple[str, int, Piece, Piece, Piece]] = []
        self.scratch: list[Piece] = []  # each block of scratch is as large as such a piece
        self.least, self.most = 0, (1 << 63) - 1  # the sizes for which it is the choice
        self.segment = 0  # unless 0, the steps are repeated for each so many bytes of every block


class Planner:
    """Writes one rank's steps among a group of ranks.

    Sends and receives only start; a piece that they use is free again after `wait`.
    """

    def __init__(
        self, plan: Plan, table: Table, place: Place, root: int, endpoints: Sequence[int]
    ) -> None:
        self.plan, self._table, self._endpoints = plan, table, endpoints
        self.place, self.rank, self.size, self.root = place, place.rank, place.size, root

    def run(self, collective: str, *pieces: object) -> None:
        """Write the steps of the algorithm that the table has for this group."""
        algorithm = next(algorithm for algorithm, suits in self._table[collective] if suits(self))
        algorithm(self, *pieces)

    def is_below(self, limit: int) -> bool:
        """Compare the call's size. From then on the plan serves only sizes with the same answer."""
        plan = self.plan
        if plan.shape.size < limit:
            plan.most = min(plan.most, limit - 1)
            return True
        plan.least = max(plan.least, limit)
        return False

    def within_group(self) -> Planner:
        """Go on with the same plan, among an intercommunicator's local group."""
        first = self.place.peers
        group = Place(self.rank, self.place.hosts, None)
        return Planner(self.plan, self._table, group, 0, range(first, first + self.size))

    def among(self, ranks: Sequence[int], root: int = 0) -> Planner:
        """Go on with the same plan among these ranks, numbered from 0 in this order."""
        hosts: list[Hashable] = [self.place.hosts[rank] for rank in ranks]
        endpoints = [self._endpoints[rank] for rank in ranks]
        group = Place(ranks.index(self.rank), hosts, None)
        return Planner(self.plan, self._table, group, root, endpoints)

    def layers(self) -> tuple[Planner, Planner | None]:
        """The plan among this host's ranks and, for their leader, among the hosts' leaders."""
        place = self.place
        leaders = place.leaders(self.root)
        leader = leaders[place.host_index(self.rank)]
        host = self.among(place.group, place.group.index(leader))
        if leader != self.rank:
            return host, None
        return host, self.among(leaders, place.host_index(self.root))

    def scratch(self, *like: Piece) -> Piece:
        """A row of new blocks, each as large as one of these pieces."""
        self.plan.scratch += like
        return Piece(SCRATCH, len(self.plan.scratch) - len(like), len(like))

    def row_for(self, pieces: Sequence[Piece]) -> list[Piece]:
        """Places for the pieces that can be `joined`: their own, if they lie in a row."""
        has_gaps = self.plan.shape.name == "allgatherv" and not self.plan.shape.in_a_row
        if all(
            one.followed_by(other) and not (has_gaps and one.slot == OUTPUT)
            for one, other in pairwise(pieces)
        ):
            return list(pieces)
        return self.scratch(*pieces).blocks()

    def send(self, piece: Piece, peer: int) -> None:
        self.plan.steps.append((SEND, self._endpoints[peer], NOTHING, piece, NOTHING))

    def receive(self, piece: Piece, peer: int) -> None:
        self.plan.steps.append((RECEIVE, self._endpoints[peer], piece, NOTHING, NOTHING))

    def exchange(
        self, sends: Iterable[tuple[int, Piece]], receives: Iterable[tuple[int, Piece]] = ()
    ) -> None:
        """Start all these. Both ends know which pieces are empty, so those are left out."""
        steps, endpoints = self.plan.steps, self._endpoints
        steps += [(SEND_IF_ANY, endpoints[to], NOTHING, piece, NOTHING) for to, piece in sends]
        steps += [
            (RECEIVE_IF_ANY, endpoints[of], piece, NOTHING, NOTHING) for of, piece in receives
        ]

    def copy(self, source: Piece, target: Piece) -> None:
        if source != target:
            self.plan.steps.append((COPY, 0, target, source, NOTHING))

    def copy_each(self, sources: Iterable[Piece], targets: Iterable[Piece]) -> None:
        for source, target in zip(sources, targets, strict=True):
            self.copy(source, target)

    def reduce(self, target: Piece, left: Piece, right: Piece) -> None:
        """``target = left op right``, where the left comes from lower ranks."""
        self.plan.steps.append((REDUCE, 0, target, left, right))

    def wait(self) -> None:
        if self.plan.steps and self.plan.steps[-1][0] != WAIT:
            self.plan.steps.append((WAIT, 0, NOTHING, NOTHING, NOTHING))
