"""What the samples of stacks say each rank did, fitted to the exact times of its calls."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from rte.report.lanes import Lane
from rte.report.ledger import Ledger
from rte.report.span import Span
from rte.report.trace.model import Stack, StackSample, Trace


@dataclass(slots=True)
class Moment:
    """A sample, as the analysis counts it."""

    seconds: float
    stack: Stack
    call: str  # the MPI function that the rank was in; empty if it computed
    row: int | None  # that of its lane's next call, unless the calls of that time were dropped
    asleep: bool
    queued: float


class Queueing(NamedTuple):
    """The seconds for which a rank could have run, but had no core."""

    computing: float
    in_mpi: float
    part: float  # of its computing


class Activity:
    """A rank with no samples is in neither table."""

    def __init__(self, trace: Trace, lanes: list[Lane], ledger: Ledger, span: Span) -> None:
        self.moments: dict[int, list[Moment]] = {}
        self.queueing: dict[int, Queueing] = {}
        for lane in lanes:
            samples = [each for each in trace.ranks[lane.rank].samples if span.holds(each.time)]
            if not samples:
                continue
            self.moments[lane.rank] = moments = list(_moments(samples, lane, span))
            inside = [moment for moment in moments if moment.call]
            outside = [moment for moment in moments if not moment.call]
            computing = ledger.budgets[lane.rank].computing
            _fit(outside, computing)
            _fit(inside, span.seconds - computing)
            if any(sample.queued is not None for sample in samples):
                queued = min(sum(moment.queued for moment in outside), computing)
                self.queueing[lane.rank] = Queueing(
                    queued,
                    min(sum(moment.queued for moment in inside), span.seconds - computing),
                    queued and queued / computing,
                )


def _moments(samples: list[StackSample], lane: Lane, span: Span) -> Iterator[Moment]:
    """A sample between two polls of a loop that does nothing else is in MPI too."""
    for sample, queued in zip(samples, _queued(samples), strict=True):
        call, row = sample.call, None
        if span.weight(sample.time):
            row = bisect_right(lane.ends, time := span.at(sample.time))
            if row < len(lane.calls) and lane.starts[row] <= time:
                call = lane.calls[row].site.name
        yield Moment(sample.seconds, sample.stack, call, row, sample.asleep, queued)


def _queued(samples: list[StackSample]) -> list[float]:
    """The kernel counts a wait for a core once it is over, so it belongs to the samples before."""
    seconds, left = [0.0] * len(samples), 0.0
    for index in reversed(range(len(samples))):
        sample = samples[index]
        if sample.asleep and left:  # the wait began after this sample
            seconds[index + 1], left = seconds[index + 1] + left, 0.0
        seconds[index] = min(left, sample.seconds)
        left += (sample.queued or 0.0) - seconds[index]
    return seconds


def _fit(moments: list[Moment], seconds: float) -> None:
    """Some kernels run the sampler most readily when a rank yields, which it does inside MPI."""
    if sampled := sum(moment.seconds for moment in moments):
        for moment in moments:
            moment.seconds *= seconds / sampled
