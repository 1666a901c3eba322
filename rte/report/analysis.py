"""What a trace says about its job. ``--profile`` and ``rte report`` both show this."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from rte.base.text import counted
from rte.report import figures, functions
from rte.report.activity import Activity
from rte.report.crowding import Crowding
from rte.report.faults import Fault, find_faults
from rte.report.findings import Finding, Narrator
from rte.report.lanes import build_lanes
from rte.report.ledger import Budget, Ledger
from rte.report.span import Period, Span, Window
from rte.report.trace.model import Trace

_LEAST_SHARE = 0.1
# Chance seldom picks the same rank again and again, but it makes any run's steps a little uneven.
_LEAST_SHARES = {"slow": 0.05, "alone": 0.05, "uneven": 0.15}
_LEAST_QUEUED_SHARE = 0.03  # the sampler itself takes a rank's core for up to 1%
_LEAST_SECONDS = 0.05  # a busy machine alone delays a rank by that much, but makes no flood


class Analysis:
    def __init__(self, trace: Trace, sample: Sequence[Period] | None = None) -> None:
        """`sample` says which parts of the run the trace holds, if it does not hold all."""
        self.trace = trace
        self.span = span = Span(trace, sample)
        self.seconds = span.seconds
        self.lanes = build_lanes(trace, span)
        self.ledger = Ledger(trace, self.lanes, span)
        self.activity = Activity(trace, self.lanes, self.ledger, span)
        self.crowding = Crowding(() if trace.simulated else trace.ranks, self.activity.queueing)
        faults = self.crowding.fold(find_faults(self.lanes, self.ledger, span.seconds))
        narrator = Narrator(self.ledger, self.crowding)
        self.findings = [self._finding(each, narrator) for each in faults if self._matters(each)]

    def share(self, rank_seconds: float) -> float:
        """Return what part of the run a sum over all ranks is."""
        whole = self.span.seconds * len(self.lanes)
        return rank_seconds / whole if whole else 0.0

    @property
    def shares(self) -> Budget:
        budgets = self.ledger.budgets.values()
        return Budget(
            self.share(sum(budget.computing for budget in budgets)),
            self.share(sum(budget.waiting for budget in budgets)),
            self.share(sum(budget.working for budget in budgets)),
        )

    @property
    def queued_share(self) -> float:
        """Return the part of the run that ranks waited for a core, or 0 if it is slight."""
        share = self.crowding.mean / self.seconds if self.seconds else 0.0
        return share if share >= _LEAST_QUEUED_SHARE else 0.0

    @property
    def imbalance(self) -> tuple[int, float]:
        """Return the rank that computes longest, and by what part it exceeds the mean."""
        work = {rank: budget.computing for rank, budget in self.ledger.budgets.items()}
        if self.ledger.coordinator is not None:
            del work[self.ledger.coordinator]
        busiest, mean = max(work, key=work.__getitem__), fmean(work.values())
        return busiest, work[busiest] / mean - 1 if mean else 0.0

    @property
    def verdict(self) -> str:
        """What to say when there is no finding."""
        if not self.trace.simulated and self.seconds * _LEAST_SHARE < _LEAST_SECONDS:
            return "No fault found, but the run is too short to tell a small one from chance."
        return "No fault found: no single cause costs much of the run."

    def notes(self) -> Iterator[str]:
        """Yield what a reader must know to trust the figures."""
        ranks = self.trace.ranks
        if self.trace.simulated:
            yield "All times are simulated."
        if self.span.sampled and self.seconds:
            part = figures.percent(self.span.seen / self.seconds)
            windows = counted(len(self.span.windows), "window")
            yield f"The figures are estimated from {part} of the run, in {windows} spread over it."
        if self.span.paused > 1e-9:
            yield f"MPI.Pcontrol paused the record for {figures.duration(self.span.paused)}."
        if absent := [rank.number for rank in ranks if not rank.calls]:
            yield f"There are no records of {figures.ranks(absent)}."
        if cut := [rank.number for rank in ranks if rank.calls and not rank.complete]:
            yield f"The job ended early: {figures.ranks(cut)} did not reach Finalize."
        if (coordinator := self.ledger.coordinator) is not None:
            yield f"Rank {coordinator} hands out the work, so its waiting for results is no fault."
        if threaded := [rank.number for rank in ranks if any(call.thread for call in rank.calls)]:
            yield f"Of {figures.ranks(threaded)}, only the thread with the most calls is counted."

    def _matters(self, fault: Fault) -> bool:
        least = _LEAST_SHARES.get(fault.kind, _LEAST_SHARE)
        noise = 0.0 if self.trace.simulated or fault.kind == "flood" else _LEAST_SECONDS
        has_place = bool(fault.lines) or fault.kind == "crowded"
        return has_place and fault.cost > max(least * self.span.seconds, noise)

    def _finding(self, fault: Fault, narrator: Narrator) -> Finding:
        share = fault.cost / self.span.seconds
        site = fault.lines[0].site if fault.lines else None
        hotspots = functions.blamed(fault, self.activity, self.lanes, self.ledger.coordinator)
        words = narrator.words(fault, hotspots)
        return Finding(fault.kind, site, fault.ranks, share, self._example(fault), *words)

    def _example(self, fault: Fault) -> Window:
        """Frame a typical piece of the fault, with a few more steps around it."""
        if not fault.pieces:
            return self.span.moment(0), self.span.moment(self.span.seconds)
        pieces = sorted(fault.pieces)
        remaining = sum(piece.cost for piece in pieces) / 2
        while (remaining := remaining - pieces[-1].cost) > 0:
            pieces.pop()
        piece = pieces[-1]
        steps = {"flood": 10, "chain": len(fault.ranks)}.get(fault.kind, 2)
        margin = steps * (piece.end - piece.start)
        return self.span.moment(piece.start) - margin, self.span.moment(piece.end) + margin
