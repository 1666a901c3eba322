"""Look into this host's ranks: what they wait for, what they use, and their stacks."""

from __future__ import annotations

import json
import time
from contextlib import closing

from rte.base import processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence
    from typing import Any

    from rte.base.loop import Loop
    from rte.launcher.daemon.rank import LocalRank
    from rte.protocol.messages import RankRow, Usage, UsageRow

_SAMPLE_SECONDS = 0.25
_STOP_SECONDS = 3.0
_DEBUG_INFO_SECONDS = 2.0  # for which all else on this host waits


def rest(ranks: Iterable[LocalRank]) -> list[int] | None:
    """Sum up the serials, frames sent and frames received; None unless every rank is at rest."""
    totals = [0, 0, 0]
    for rank in ranks:
        if (waiting := rank.waiting()) is None:
            return None
        totals = [total + count for total, count in zip(totals, waiting, strict=False)]
    return totals


def watch_stops(
    loop: Loop,
    ranks: Callable[[], Iterable[LocalRank]],
    on_stopped: Callable[[LocalRank, int], object],
) -> None:
    """Report a rank and its pid whenever two looks in a row find it stopped."""
    earlier: dict[LocalRank, int] = {}

    def look() -> None:
        nonlocal earlier
        pids = {rank: rank.holder or rank.pid for rank in ranks()}
        stopped = {rank: pid for rank, pid in pids.items() if processes.is_stopped(pid)}
        for rank in stopped.keys() & earlier.keys():
            on_stopped(rank, stopped[rank])
        earlier = stopped

    loop.every(_STOP_SECONDS, look)


def describe(ranks: Sequence[LocalRank]) -> list[RankRow]:
    rows: list[RankRow] = [
        {
            "id": rank.id,
            "pid": rank.holder or rank.pid,
            "waiting": waiting.report if (waiting := rank.waiting()) else None,
        }
        for rank in ranks
    ]
    if callers := [page["c"] for row in rows if (page := row["waiting"]) and page.get("c")]:
        _find_sources(callers)
    return rows


def _find_sources(callers: Sequence[dict[str, Any]]) -> None:
    """The ranks leave this to us, since most of their long waits are never looked at."""
    from rte.base.debug_info import Reader

    for binary in {caller["binary"] for caller in callers}:
        with closing(Reader(binary, _DEBUG_INFO_SECONDS)) as reader:
            for caller in callers:
                if caller["binary"] == binary:
                    function, caller["file"], caller["line"] = reader.locate(caller["offset"])
                    caller["function"] = function or caller["function"]


def measure(loop: Loop, ranks: Sequence[LocalRank], answer: Callable[[Usage], object]) -> None:
    """Describe the ranks, each with the CPU and memory of its whole process group."""
    before = processes.usage(rank.pid for rank in ranks)
    began = time.monotonic()

    def finish() -> None:
        after = processes.usage(before)
        elapsed = time.monotonic() - began
        places: list[Mapping[str, Any] | None] = []
        rows: list[UsageRow] = []
        for rank, row in zip(ranks, describe(ranks), strict=True):
            seconds, memory = after[rank.pid]
            percent = round(100 * max(0, seconds - before[rank.pid][0]) / elapsed)
            if (place := _place(row)) not in places:
                places.append(place)
            rows.append(
                (rank.id, row["pid"], memory, round(seconds, 2), percent, places.index(place))
            )
        answer({"places": places, "rows": rows})

    loop.after(_SAMPLE_SECONDS, finish)


def stacks(ranks: Sequence[LocalRank], first_id: int) -> dict[str, list[int]]:
    """Answer `Stacks`. A Python whose memory cannot be read has no threads."""
    alike: dict[str, list[int]] = {}
    ranks = sorted(ranks, key=lambda rank: rank.id)
    for rank, row in zip(ranks, describe(ranks), strict=True):
        pid = rank.python()
        threads = (rank.interpreters[pid].stacks() or []) if pid else None
        alike.setdefault(json.dumps([_place(row), threads]), []).append(rank.id - first_id)
    return alike


def _place(row: RankRow) -> dict[str, Any] | None:
    """Return where a rank is blocked, without what it waits for, in which ranks differ."""
    page = row["waiting"]
    return {name: page.get(name) for name in ("call", "file", "line", "c")} if page else None
