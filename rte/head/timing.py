"""The report of ``--mca orte_timing``: where a launch spent its time."""

from __future__ import annotations

import time
from contextlib import contextmanager

from rte.head import wording

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from rte.head.job import Job

_SETUP = ("RDS", "RAS", "RMAPS")
_RANK_SPANS = (  # each between two of the moments that a daemon notes
    ("rank start", "launch", "forked"),
    ("time from start to exec_compound_cmd", "init", "contact"),
    ("time to exec_compound_cmd", "contact", "exchanged"),
    ("run", "released", "exited"),
)


class Timing:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._stages: dict[str, float] = {}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._stages[name] = time.monotonic() - began

    def report(self, job: Job, level: int) -> str:
        now = time.monotonic()
        lines = [_line("time to setup job", _ms(sum(self._stages[name] for name in _SETUP)))]
        lines += [
            _line(f"  {name}" if name in _SETUP else name, _ms(seconds))
            for name, seconds in self._stages.items()
        ]
        links = [host.link for host in job.hosts.by_name.values()]
        connects = [(link.connect_seconds, link.node.name) for link in links]
        starts = [(link.start_seconds, link.node.name) for link in links]
        lines += _spread("  connect", connects, listed=level > 1 or 1 < len(links) <= 16)
        lines += _spread("  daemon start", starts, listed=level > 1 or 1 < len(links) <= 16)
        for label, start, end in _RANK_SPANS:
            samples = [
                (rank.moments[end] - rank.moments[start], wording.placed(rank))
                for rank in job.ranks
                if start in rank.moments and end in rank.moments
            ]
            lines += _spread(label, samples, listed=level > 1)
        if job.stopped_at:
            lines.append(_line("teardown", _ms(now - job.stopped_at)))
        lines.append(_line("total", _ms(now - self._began)))
        return "\n".join(lines)


def _spread(label: str, samples: Sequence[tuple[float, str]], listed: bool) -> list[str]:
    if not samples:
        return []
    ordered = sorted(samples)
    (least, _), (most, slowest) = ordered[0], ordered[-1]
    median = (ordered[len(ordered) // 2][0] + ordered[(len(ordered) - 1) // 2][0]) / 2
    summary = f"min {_ms(least)}, median {_ms(median)}, max {_ms(most)} ({slowest})"
    each = [_line(f"    {who}", _ms(seconds)) for seconds, who in samples] if listed else []
    return [_line(label, summary), *each]


def _line(label: str, figures: str) -> str:
    return f"orte_timing: {label:<37} {figures}"


def _ms(seconds: float) -> str:
    return f"{1000 * seconds:.2f} ms"
