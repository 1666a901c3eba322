"""Our time over the best peer's, from each MPI's times in each round, and tables of that."""

from collections import defaultdict
from statistics import geometric_mean, median
from typing import NamedTuple


class Ratio(NamedTuple):
    """The ratio of the medians, and the least and the greatest among the rounds."""

    value: float
    low: float
    high: float

    def __str__(self):
        return f"{self.value:.2f} ({self.low:.2f} to {self.high:.2f})"


def ratio(times):
    """Return None unless both rte and a peer have times."""
    peers = [each for name, each in times.items() if name != "rte" and each]
    if not peers or not times["rte"]:
        return None
    best = min(peers, key=median)
    rounds = [ours / theirs for ours, theirs in zip(times["rte"], best, strict=True)]
    return Ratio(median(times["rte"]) / median(best), min(rounds), max(rounds))


def duration(seconds):
    unit, label = (1, "s") if seconds >= 1 else (1e-3, "ms") if seconds >= 1e-3 else (1e-6, "µs")
    return f"{seconds / unit:.3g} {label}"


def line(*cells):
    return f"| {' | '.join(cells)} |"


def heading(*columns):
    return f"{line(*columns)}\n|{'---|' * len(columns)}"


def table_heading(names):
    return heading("Work", *names, "rte / best peer (range over rounds)")


def table_row(row, times):
    medians = [duration(median(each)) if each else "failed" for each in times.values()]
    return line(row, *medians, str(ratio(times) or ""))


def by_family(rows):
    """Sort the ratios of rows, which are named ``family: work``."""
    families = defaultdict(list)
    for row, times in rows.items():
        if found := ratio(times):
            families[row.partition(":")[0]].append(found)
    return families


def summary(measured):
    """A line for each family of calls, and a column for each placement of the ranks."""

    def cell(ratios):
        if not ratios:
            return ""
        behind = sum(each.low > 1 for each in ratios)
        mean = geometric_mean(each.value for each in ratios)
        return f"{mean:.2f}" + (f" ({behind} of {len(ratios)} behind)" if behind else "")

    columns = [by_family(rows) for rows in measured.values()]
    families = dict.fromkeys(family for column in columns for family in column)
    everything = [[each for ratios in column.values() for each in ratios] for column in columns]
    return "\n".join(
        [
            heading("Family", *measured),
            *(line(name, *(cell(column.get(name)) for column in columns)) for name in families),
            line("**All**", *map(cell, everything)),
        ]
    )
