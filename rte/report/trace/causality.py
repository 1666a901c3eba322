"""Corrects what error is left between clocks, so that no message arrives before it was sent.

Init measures the offsets, but only to within half a round trip, and clocks drift afterwards. Where
a message would arrive too early, its receiver's clock is put forward from that moment on. That
keeps the order of each clock's events, and all their durations but those that span the step.
"""

from bisect import bisect_right
from collections import defaultdict, deque
from math import inf
from operator import itemgetter

from rte.report.trace.model import Message, Trace

_MARGIN = 1e-8  # seconds; no rounding, ours or a viewer's, can then swap a message's two ends


class _Clock:
    def __init__(self) -> None:
        self.events: list[tuple[float, bool, Message]] = []  # time, whether a receive, of what
        self.done = 0
        self.moments, self.shifts = [-inf], [0.0]

    def corrected(self, time: float) -> float:
        return time + self.shifts[bisect_right(self.moments, time) - 1]

    def reach(self, time: float, earliest: float) -> None:
        """Make `time` come out as `earliest` or later."""
        if time + self.shifts[-1] < earliest:
            self.moments.append(time)
            self.shifts.append(earliest - time + _MARGIN)


def restore(trace: Trace) -> None:
    if all(message.sent_at <= message.received_at for message in trace.messages):
        return
    by_name: dict[str, _Clock] = defaultdict(_Clock)
    clocks = [by_name[rank.clock] for rank in trace.ranks]
    for message in trace.messages:
        if clocks[message.source] is not clocks[message.dest]:
            clocks[message.source].events.append((message.sent_at, False, message))
            clocks[message.dest].events.append((message.received_at, True, message))
    _replay(list(by_name.values()))

    for rank, clock in zip(trace.ranks, clocks, strict=True):
        rank.start, rank.end = clock.corrected(rank.start), clock.corrected(rank.end)
        for call in rank.calls + rank.regions:
            call.start, call.end = clock.corrected(call.start), clock.corrected(call.end)
        for sample in rank.samples:
            sample.time = clock.corrected(sample.time)
    for message in trace.messages + trace.unreceived:
        message.sent_at = clocks[message.source].corrected(message.sent_at)
        message.received_at = clocks[message.dest].corrected(message.received_at)


def _replay(clocks: list[_Clock]) -> None:
    """Take each clock's events in order, but a receive only after its send."""
    sent: dict[Message, float] = {}
    waiting: dict[Message, _Clock] = {}
    for clock in clocks:
        clock.events.sort(key=itemgetter(0))
    ready = deque(clocks)
    while ready:
        clock = ready.popleft()
        while clock.done < len(clock.events):
            time, is_receive, message = clock.events[clock.done]
            if not is_receive:
                sent[message] = time + clock.shifts[-1]
                if message in waiting:
                    ready.append(waiting.pop(message))
            elif message in sent:
                clock.reach(time, sent.pop(message))
            else:
                waiting[message] = clock
                break
            clock.done += 1
