"""Names the functions in which time goes, or in which late ranks need more than the others.

Time belongs to the innermost function of the program's own. So a library's functions, C code and
sleep count for the line that called them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from rte.report.activity import Activity, Moment
from rte.report.charges import greatest, summed
from rte.report.faults import Fault
from rte.report.lanes import Lane
from rte.report.trace.model import Frame, Stack

_LIBRARY_MARKS = "/site-packages/", "/dist-packages/", "/lib/python3.", "/lib64/python3."
_COMPREHENSIONS = "<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>"
_FEWEST_SAMPLES = 3
_LEAST_PART = 0.15  # of a fault's time
_MOST_NAMED = 3

_Weighted = Iterable[tuple[Moment, float]]  # each with a factor: below 0, to subtract it


@dataclass(slots=True, frozen=True)
class Hotspot:
    frame: Frame  # at its costliest line
    seconds: float
    caller: Frame | None  # if most of the time comes by one of the program's functions
    library: Frame | None  # the innermost function of a library that has most of the time
    asleep: bool


class _Entry(NamedTuple):
    """A stack, cut at the program's innermost function."""

    caller: Frame | None
    frame: Frame
    library: Stack


def busiest(activity: Activity) -> list[Hotspot]:
    """Return where the ranks compute, as a mean over them, the longest first."""
    ranks = activity.moments.values()
    return _hotspots((each, 1 / len(ranks)) for own in ranks for each in own if not each.call)


def blamed(
    fault: Fault, activity: Activity, lanes: list[Lane], ignored: int | None
) -> list[Hotspot]:
    """Return where the time goes that others wait for. Rank `ignored` is no fair comparison."""
    if fault.kind in ("slow", "alone"):
        weighted = list(_late_ranks_less_others(fault, activity, lanes, ignored))
    elif fault.kind == "uneven":
        weighted = list(_late_steps_less_others(fault, activity, lanes))
    else:
        return []
    least = _LEAST_PART * max(sum(each.seconds * factor for each, factor in weighted), fault.cost)
    return [each for each in _hotspots(weighted) if each.seconds >= least][:_MOST_NAMED]


def _late_ranks_less_others(
    fault: Fault, activity: Activity, lanes: list[Lane], ignored: int | None
) -> _Weighted:
    late = activity.moments.keys() & fault.ranks
    others = activity.moments.keys() - late - {ignored}
    for lane in lanes:
        if lane.rank in late or lane.rank in others:
            factor = 1 / len(late) if lane.rank in late else -1 / len(others)
            moments = list(_on_the_way(fault, activity, lane))
            if lane.rank in others and fault.kind == "slow" and not _comes(lane, fault):
                # It is on another branch of the program, and does its share on the way elsewhere.
                moments = [each for each in activity.moments[lane.rank] if not each.call]
            yield from ((each, factor) for each in moments)


def _late_steps_less_others(fault: Fault, activity: Activity, lanes: list[Lane]) -> _Weighted:
    """A step is late if the others waited for it. As many typical steps are subtracted."""
    late = {(piece.rank, piece.row) for piece in fault.pieces}
    steps = sum(call.site in fault.following for lane in lanes for call in lane.calls)
    for lane in lanes:
        for each in _on_the_way(fault, activity, lane):
            if (lane.rank, each.row) in late:
                yield each, 1.0
            elif each.row is not None:
                yield each, -len(late) / max(steps - len(late), 1)


def _comes(lane: Lane, fault: Fault) -> bool:
    return any(call.site in fault.following for call in lane.calls)


def _on_the_way(fault: Fault, activity: Activity, lane: Lane) -> Iterator[Moment]:
    """Yield a rank's computing, less what is known to lead to calls that the fault is not about."""
    sites = [*(call.site for call in lane.calls), None]
    for each in activity.moments.get(lane.rank, ()):
        if not each.call and (each.row is None or sites[each.row] in fault.following):
            yield each


def _hotspots(weighted: _Weighted) -> list[Hotspot]:
    """A script's top level is no unit of work, so each of its lines stands alone."""
    groups: dict[object, list[tuple[_Entry, bool, float]]] = defaultdict(list)
    cut = cache(_cut)
    for moment, factor in weighted:
        if moment.stack:
            frame = (entry := cut(moment.stack)).frame
            key = frame.identity, frame.is_top_level and frame.line
            groups[key].append((entry, moment.asleep, moment.seconds * factor))
    enough = [rows for rows in groups.values() if sum(r[2] > 0 for r in rows) >= _FEWEST_SAMPLES]
    hotspots = [_hotspot(rows) for rows in enough]
    return sorted((each for each in hotspots if each.seconds > 0), key=lambda each: -each.seconds)


def _hotspot(rows: list[tuple[_Entry, bool, float]]) -> Hotspot:
    whole = sum(seconds for *_, seconds in rows)
    entries = summed((entry, seconds) for entry, _, seconds in rows)

    def with_most(frame_of: Callable[[_Entry], Frame | None]) -> Frame | None:
        pairs = [(frame, entries[each]) for each in entries if (frame := frame_of(each))]
        times = summed((frame.identity, seconds) for frame, seconds in pairs)
        return next((frame for frame, _ in pairs if times[frame.identity] > whole / 2), None)

    line = greatest(summed((entry.frame.line, seconds) for entry, seconds in entries.items()))
    return Hotspot(
        next(entry.frame for entry in entries if entry.frame.line == line),
        whole,
        with_most(lambda entry: entry.caller),
        with_most(lambda entry: next(filter(_is_public, reversed(entry.library)), None))
        or with_most(lambda entry: next(iter(entry.library), None)),
        sum(seconds for _, asleep, seconds in rows if asleep) > whole / 2,
    )


def _cut(stack: Stack) -> _Entry:
    """In a program that is all installed, the innermost function stands for its own."""
    own = [depth for depth, frame in enumerate(stack) if not _is_library(frame)] or [len(stack) - 1]
    library = stack[own[-1] + 1 :]
    while len(own) > 1 and _is_comprehension(stack[own[-1]], stack[own[-2]]):
        own.pop()
    frame = stack[own[-1]]
    callers = (stack[depth] for depth in reversed(own))
    caller = next((each for each in callers if each.identity != frame.identity), None)
    return _Entry(caller if caller and not caller.is_top_level else None, frame, library)


def _is_comprehension(frame: Frame, caller: Frame) -> bool:
    """It has a frame of its own, but is part of the function that it is written in."""
    outer, _, name = frame.function.rpartition(".")
    return name in _COMPREHENSIONS and outer.removesuffix(".<locals>") == caller.function


def _is_library(frame: Frame) -> bool:
    return frame.file.startswith("<frozen ") or any(mark in frame.file for mark in _LIBRARY_MARKS)


def _is_public(frame: Frame) -> bool:
    return not frame.function.rpartition(".")[2].startswith(("_", "<"))
