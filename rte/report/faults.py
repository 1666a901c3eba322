"""Names the faults of a run, and what each costs.

Waiting is charged to the critical path, and work inside MPI to its own line. So no second is
counted twice, and the costs add up to the ranks' mean time in MPI.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from heapq import nlargest
from statistics import fmean
from typing import Literal

from rte.report.charges import Charges, Piece, greatest, is_for_messages, summed, total
from rte.report.lanes import Lane
from rte.report.ledger import Ledger, Line
from rte.report.path import critical_path
from rte.report.trace.model import Site

Kind = Literal[
    "slow",  # the same ranks compute longer than the others
    "alone",  # one rank computes, and the others have nothing to do
    "uneven",  # now one rank computes longest, and now another
    "chain",
    "pipeline",
    "flood",
    "volume",
    "latency",
    "crowded",  # ranks wait for a core: see crowding.py
]

_TINY_BYTES = 1024
_BULKY_BYTES = 16_384
_FLOOD_MESSAGES, _FLOOD_MESSAGES_A_RANK = 1000, 200
_EXAMPLES = 24


@dataclass(slots=True)
class Fault:
    kind: Kind
    cost: float  # seconds, as a mean over the ranks
    pieces: list[Piece]
    ranks: tuple[int, ...] = ()  # those at fault
    lines: list[Line] = field(default_factory=list)  # where it shows, the worst first
    code: tuple[Site | None, Site | None] = (None, None)  # the calls on either side of its cause
    following: set[Site | None] = field(default_factory=set)  # the calls that its cause leads to
    theirs: float = 0.0  # seconds for which each of those at fault computes
    others: float = 0.0  # and each of the others


def find_faults(lanes: list[Lane], ledger: Ledger, seconds: float) -> list[Fault]:
    """Return the costliest first. One cause that shows at several lines is one fault."""
    faults: dict[object, Fault] = {}
    for fault in sorted(_Diagnosis(lanes, ledger, seconds).faults(), key=lambda each: -each.cost):
        is_of_ranks = fault.kind in ("slow", "alone", "uneven")
        cause = fault.ranks if is_of_ranks else ledger.family[fault.lines[0].site][0]
        if (first := faults.setdefault((fault.kind, cause), fault)) is not fault:
            first.cost += fault.cost
            first.theirs += fault.theirs
            first.others += fault.others
            first.following |= fault.following
            first.pieces = first.pieces + fault.pieces
    return sorted(faults.values(), key=lambda fault: -fault.cost)


def traffic(family: Collection[Line]) -> tuple[float, float]:
    """Return how many messages a family of lines has, or else calls, and their mean size."""
    if count := sum(line.messages for line in family):
        return count, sum(line.message_bytes for line in family) / count
    line = max(family, key=lambda line: (line.bytes, line.calls))
    return line.calls, line.bytes / line.calls if line.calls else 0.0


class _Diagnosis:
    def __init__(self, lanes: list[Lane], ledger: Ledger, seconds: float) -> None:
        self._lanes = {lane.rank: lane for lane in lanes}
        self._ledger = ledger
        self._families = list({family[0]: family for family in ledger.family.values()}.values())
        self._floods = {line.site for each in filter(_is_flood, self._families) for line in each}
        path = critical_path(lanes, seconds)
        self._charges = Charges(lanes, path, self._floods, ledger.coordinator)

    def faults(self) -> Iterator[Fault]:
        yield from map(self._of_calls, self._families)
        for site, pieces in self._charges.in_chains.items():
            ranks = tuple(sorted({piece.rank for piece in pieces}))
            yield Fault("chain", total(pieces), pieces, ranks, [self._ledger.lines[site]])
        for following, pieces in self._charges.before_calls.items():
            yield self._of_computing(following, pieces)

    def _of_calls(self, family: list[Line]) -> Fault:
        held_up = {line: self._charges.in_calls.get(line.site, []) for line in family}
        costs = {line: line.working / len(self._lanes) + total(held_up[line]) for line in family}
        lines = sorted(family, key=lambda line: -costs[line])
        pieces = [piece for each in held_up.values() for piece in each]
        kind: Kind = "latency"
        if lines[0].site in self._floods:
            kind = "flood"
        elif traffic(family)[1] >= _BULKY_BYTES or lines[0].site.kind == "file":
            kind = "volume"
        return Fault(kind, sum(costs.values()), pieces, (), lines)

    def _of_computing(self, following: Site | None, pieces: list[Piece]) -> Fault:
        """Tell why others wait while the path computes on its way to one call."""
        fault, worst = Fault("uneven", total(pieces), pieces), max(pieces)
        calls = self._lanes[worst.rank].calls
        fault.code = calls[worst.row - 1].site if worst.row else None, following
        fault.following = {following}
        self._find_culprits(fault, self._ledger.lines[following].computed if following else {})
        fault.lines = self._where_others_wait(pieces, fault.ranks)
        if fault.kind == "uneven" and (line := next(filter(_is_pipeline, fault.lines), None)):
            ranks = tuple(sorted({rank for pair in line.waits for rank in pair}))
            return Fault("pipeline", fault.cost, pieces, ranks, [line])
        return fault

    def _find_culprits(self, fault: Fault, here: dict[int, float]) -> None:
        """`here` is how long each rank that comes to the call computes on its way there."""
        by_rank = summed((piece.rank, piece.cost) for piece in fault.pieces)
        leader, size = greatest(by_rank), len(self._lanes)
        is_own_code = len(here) <= size / 2 and by_rank[leader] >= 0.8 * fault.cost
        idle = fault.cost * size / sum(piece.end - piece.start for piece in fault.pieces)
        overall = {rank: budget.computing for rank, budget in self._ledger.budgets.items()}
        if not (is_own_code and idle >= 0.9 * (size - 1)):
            # Ranks on another branch of the program do their share on the way to another call.
            for work in (here,) if len(here) == size else (here, overall):
                if leader in work and self._find_slow(fault, work, leader):
                    return
        if is_own_code:
            fault.kind, fault.ranks = "alone", (leader,)

    def _find_slow(self, fault: Fault, work: dict[int, float], leader: int) -> bool:
        """Whether the leader's excess over the mean explains the cost. Its equals share in it."""
        work = {r: work[r] for r in work if r == leader or r != self._ledger.coordinator}
        mean = fmean(work.values())
        if (excess := work[leader] - mean) < max(fault.cost / 2, 1e-9):
            return False
        slow = {rank for rank in work if work[rank] >= mean + 0.6 * excess}
        fault.theirs = fmean(work[rank] for rank in slow)
        fault.others = fmean(work[rank] for rank in work if rank not in slow)
        fault.kind = "alone" if len(slow) == 1 and fault.others < fault.theirs / 20 else "slow"
        fault.ranks = tuple(sorted(slow))
        return True

    def _where_others_wait(self, pieces: Iterable[Piece], culprits: tuple[int, ...]) -> list[Line]:
        """Look at the costliest pieces. Those who wait for a culprit itself say the most."""
        direct: dict[Site, float] = defaultdict(float)
        indirect: dict[Site, float] = defaultdict(float)
        for piece in nlargest(_EXAMPLES, pieces):
            for lane in self._lanes.values():
                for time in ((piece.start + piece.end) / 2, piece.end):
                    if (row := lane.waiting_at(time)) is not None:
                        tally = direct if lane.awaited(row) in culprits else indirect
                        tally[lane.calls[row].site] += time - max(lane.starts[row], piece.start)
        tally = direct or indirect
        least = max(tally.values(), default=0) / 4
        sites = sorted(tally, key=lambda site: (site.name == "Finalize", -tally[site]))
        return [self._ledger.lines[site] for site in sites if tally[site] >= least]


def _is_flood(family: list[Line]) -> bool:
    count, size = traffic(family)
    busiest = max(family, key=lambda line: (line.messages, line.calls))
    return (
        count >= max(_FLOOD_MESSAGES, _FLOOD_MESSAGES_A_RANK * len(busiest.computed))
        and size <= _TINY_BYTES
        and busiest.rapid >= busiest.calls / 2
        and busiest.site.kind != "file"
    )


def _is_pipeline(line: Line) -> bool:
    """Whether the waiting at a line runs one way, from rank to rank, through three or more."""
    by_waiter = summed((waiter, seconds) for (waiter, _), seconds in line.waits.items())
    upstream: dict[int, set[int]] = {waiter: set() for waiter in by_waiter}
    for (waiter, awaited), seconds in line.waits.items():
        if seconds > by_waiter[waiter] / 10:
            upstream[waiter].add(awaited)
    try:
        TopologicalSorter(upstream).prepare()
    except CycleError:
        return False
    passes_on = any(rank in upstream for ranks in upstream.values() for rank in ranks)
    return passes_on and is_for_messages(line.site)
