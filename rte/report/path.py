"""The critical path: the work, passed from rank to rank, that decided when the job could end.

It is found from the end. The path stays on a rank until that rank turns out to have been waiting,
and then goes to the rank that it waited for.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate

from rte.report.lanes import Lane


@dataclass(slots=True, eq=False)
class Leg:
    """The path's stay on one rank. It ends by releasing the wait in `row` of `successor`."""

    lane: Lane
    start: float
    end: float
    successor: Lane | None
    row: int

    @property
    def awaited_since(self) -> float:
        return self.successor.starts[self.row] if self.successor else self.end

    def pieces(self) -> Iterator[tuple[int, bool, float, float]]:
        """Yield a row, whether this is its call or the computing before that, and the times."""
        lane, reached = self.lane, self.start
        row = bisect_right(lane.ends, reached)
        while reached < self.end:
            if row == len(lane.calls):
                yield row, False, reached, self.end
                return
            for in_call, until in ((False, lane.starts[row]), (True, lane.ends[row])):
                if (until := min(until, self.end)) > reached:
                    yield row, in_call, reached, until
                    reached = until
            row += 1


def critical_path(lanes: list[Lane], seconds: float) -> list[Leg]:
    by_rank = {lane.rank: lane for lane in lanes}
    unvisited = {lane: len(lane.calls) for lane in lanes}  # no wait is followed twice, so it ends
    legs: list[Leg] = []
    lane, time = _least_idle(lanes, seconds), seconds
    successor, successor_row = None, 0
    while True:
        row = min(unvisited[lane], bisect_right(lane.released, time)) - 1
        while row >= 0 and lane.released[row] == lane.starts[row]:
            row -= 1
        start = lane.released[row] if row >= 0 else 0.0
        if start < time:
            legs.append(Leg(lane, start, time, successor, successor_row))
        if row < 0:
            return legs[::-1]
        unvisited[lane], successor, successor_row, time = row, lane, row, start
        lane = by_rank.get(lane.awaited(row)) or _least_idle(lanes, time)


def _least_idle(lanes: list[Lane], time: float) -> Lane:
    """Return the rank that had gone longest without waiting."""

    def last_released(lane: Lane) -> float:
        row = bisect_left(lane.starts, time) - 1
        while row >= 0 and lane.released[row] == lane.starts[row]:
            row -= 1
        return lane.released[row] if row >= 0 else 0.0

    return min(lanes, key=last_released)


class Idleness:
    """How much waiting, as a mean over the ranks, falls between two moments."""

    def __init__(self, waits: Iterable[tuple[float, float]], ranks: int) -> None:
        waits = list(waits)
        self._starts = sorted([start for start, _ in waits])
        self._ends = sorted([end for _, end in waits])
        self._start_sums = [0.0, *accumulate(self._starts)]
        self._end_sums = [0.0, *accumulate(self._ends)]
        self._ranks = ranks

    def between(self, start: float, end: float) -> float:
        return (self._before(end) - self._before(start)) / self._ranks

    def _before(self, time: float) -> float:
        begun, ended = bisect_left(self._starts, time), bisect_left(self._ends, time)
        return (begun - ended) * time - self._start_sums[begun] + self._end_sums[ended]
