"""Numbers and places, written as a person would say them."""

import os
from collections.abc import Collection

from rte.base.text import folded
from rte.report.causes import UNKNOWN
from rte.report.trace.model import Frame, Site

_MOST_RUNS = 6


def duration(seconds: float) -> str:
    if seconds >= 600:
        return f"{seconds / 3600:.1f} h" if seconds >= 7200 else f"{seconds / 60:.0f} min"
    for unit, scale in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)):
        if seconds >= 0.9995 * scale:
            return f"{seconds / scale:.3g} {unit}"
    return "0 s"


def volume(size: float) -> str:
    for unit, scale in (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size >= scale:
            return f"{size / scale:.{3 if size < 999 * scale else 4}g} {unit}"
    return f"{size:.0f} B"


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def ranks(numbers: Collection[int]) -> str:
    if UNKNOWN in numbers:
        return "another rank"
    runs = folded(numbers).split(",")
    if len(runs) > _MOST_RUNS:
        return f"{len(numbers)} ranks ({','.join(runs[:_MOST_RUNS])},...)"
    return f"rank{'s' * (len(numbers) > 1)} {','.join(runs)}"


def place(site: Site) -> str:
    return f"{os.path.basename(site.file)}:{site.line}" if site.file else "the program's end"


def function(frame: Frame) -> str:
    return frame.function.replace(".<locals>", "")


def line(frame: Frame) -> str:
    where = f"{os.path.basename(frame.file)}:{frame.line}"
    return where if frame.is_top_level else f"{function(frame)} at {where}"


def call(site: Site) -> str:
    return f"the {site.name} at {place(site)}" if site.file else place(site)
