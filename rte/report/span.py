"""The stretches of a run that are judged, joined end to end into one clock that starts at 0.

Left out are Init, what follows the last Finalize, and the time for which ``MPI.Pcontrol`` paused
any rank, since that rank would seem to compute. A sample's window is stretched to the length of
the period that it stands for, so that all totals come out as estimates for the whole run.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from math import inf
from typing import NamedTuple

from rte.report.trace.model import Call, RankTrace, Trace

Window = tuple[float, float]


class Period(NamedTuple):
    """A stretch of the trace, of which the records up to `seen` are at hand."""

    start: float
    seen: float
    end: float


class Span:
    def __init__(self, trace: Trace, sample: Sequence[Period] | None = None) -> None:
        ranks = [rank for rank in trace.ranks if rank.calls]
        start = max((rank.calls[0].end for rank in ranks), default=0.0)
        end = max((c.start if (c := finalize(r)) else trace.end for r in ranks), default=start)
        unpaused = _without((start, end), [pause for rank in ranks for pause in _pauses(rank)])
        periods = [
            Period(max(start, each.start), min(end, each.seen), min(end, each.end))
            for start, end in unpaused
            for each in sample or [Period(start, end, end)]
        ]
        periods = [period for period in periods if period.start < period.seen]
        self.windows = [period[:2] for period in periods] or [(start, start)]
        self._starts = [start for start, _ in self.windows]
        self._ends = [end for _, end in self.windows]
        self._weights = [(end - start) / (seen - start) for start, seen, end in periods] or [1.0]
        self._before = [0.0, *accumulate(period.end - period.start for period in periods)]
        self._unpaused = unpaused
        self.sampled = sample is not None
        self.seconds = self._before[-1]
        self.seen = sum(end - start for start, end in self.windows)
        self.paused = max(end - start, 0) - sum(end - start for start, end in unpaused)

    def at(self, time: float) -> float:
        """Return how much has been judged by a moment of the trace."""
        index = bisect_right(self._starts, time) - 1
        if index < 0:
            return 0.0
        if time >= self._ends[index]:
            return self._before[min(index + 1, len(self._before) - 1)]
        return self._before[index] + (time - self._starts[index]) * self._weights[index]

    def holds(self, time: float) -> bool:
        """Whether a moment is part of the run, even if a sample has dropped its records."""
        index = bisect_right(self._unpaused, (time, inf)) - 1
        return index >= 0 and time < self._unpaused[index][1]

    def all_at(self, times: Iterable[float]) -> list[float]:
        if len(self.windows) > 1 or self.sampled:
            return list(map(self.at, times))
        start, end = self.windows[0]
        return [0.0 if t < start else (t if t < end else end) - start for t in times]

    def moment(self, judged: float) -> float:
        """The reverse of `at`."""
        index = min(bisect_right(self._before, judged), len(self.windows)) - 1
        return self._starts[index] + (judged - self._before[index]) / self._weights[index]

    def weight(self, time: float) -> float:
        """Return how many events of the run one at this moment stands for."""
        if not self.sampled:
            return 1.0
        index = bisect_right(self._starts, time) - 1
        return self._weights[index] if index >= 0 and time < self._ends[index] else 0.0

    def cuts(self, call: Call) -> bool:
        """Whether a window ends during a call, so that what ended it may not be on record."""
        return bisect_left(self._ends, call.start) != bisect_left(self._ends, call.end)


def finalize(rank: RankTrace) -> Call | None:
    calls = reversed(rank.calls if rank.complete else ())
    return next((call for call in calls if call.site[:2] == ("Finalize", "environment")), None)


def _pauses(rank: RankTrace) -> Iterator[Window]:
    since = None
    for call in [call for call in rank.calls if call.site.name == "Pcontrol"]:
        if since is None and call.tag == 0:
            since = call.end
        elif since is not None and call.tag:
            yield since, call.start
            since = None
    if since is not None:
        yield since, inf


def _without(whole: Window, holes: Iterable[Window]) -> list[Window]:
    start, end = whole
    left = []
    for hole_start, hole_end in [*sorted(holes), (end, end)]:
        if start < min(hole_start, end):
            left.append((start, min(hole_start, end)))
        start = max(start, hole_end)
    return left
