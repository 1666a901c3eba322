"""Predictions at several sizes, as a table and as a plot."""

from collections.abc import Callable, Sequence
from math import ceil, floor, log10
from typing import Any, NamedTuple

import jinja2

_BAR = 30  # characters, for an efficiency of 100%
_WIDTH, _HEIGHT = 250, 220  # of a panel's plotting area
_SHORTEST = 1e-9  # seconds; a run that takes none still has a place on a logarithmic axis


class Run(NamedTuple):
    ranks: int
    hosts: int
    seconds: float
    speedup: float
    efficiency: float


def compared(earlier: Sequence[Run], ranks: int, hosts: int, seconds: float) -> Run:
    """Set a prediction against the first."""
    if not earlier:
        return Run(ranks, hosts, seconds, 1.0, 1.0)
    speedup = max(earlier[0].seconds, _SHORTEST) / max(seconds, _SHORTEST)
    return Run(ranks, hosts, seconds, speedup, speedup * earlier[0].ranks / ranks)


def table(runs: Sequence[Run]) -> str:
    best = max(run.efficiency for run in runs)
    lines = [f"{'RANKS':>7} {'HOSTS':>7} {'SECONDS':>14} {'SPEED-UP':>9} {'EFFICIENCY':>11}"]
    lines += [
        f"{run.ranks:7} {run.hosts:7} {run.seconds:14.6f} {run.speedup:9.2f} {run.efficiency:11.0%}"
        f"  {'#' * round(_BAR * run.efficiency / best)}".rstrip()
        for run in runs
    ]
    return "\n".join(lines)


def plot(runs: Sequence[Run], title: str) -> str:
    """Return an SVG of three panels, each with what perfect scaling would give."""
    ranks = [run.ranks for run in runs]
    perfect = [count / ranks[0] for count in ranks]
    times = [max(run.seconds, _SHORTEST) for run in runs]
    panels = [
        _panel("Time (s)", ranks, times, [times[0] / each for each in perfect], _decades),
        _panel("Speed-up", ranks, [run.speedup for run in runs], perfect, _decades),
        _panel("Efficiency (%)", ranks, [100 * run.efficiency for run in runs], [100] * len(runs)),
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rte"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    printable = "".join(filter(str.isprintable, title))  # XML has no way to write the rest
    template = environment.get_template("scale.svg")
    return template.render(title=printable, panels=panels, width=_WIDTH, height=_HEIGHT)


Axis = tuple[Callable[[float], float], list[float]]  # a value's place from 0 to 1, and the ticks


def _decades(values: Sequence[float]) -> Axis:
    low = floor(log10(min(values)))
    high = max(ceil(log10(max(values))), low + 1)
    ticks = [10.0**power for power in range(low, high + 1)]
    return lambda value: (log10(value) - low) / (high - low), ticks


def _quarters(values: Sequence[float]) -> Axis:
    top = 100 * ceil(max(values) / 100 - 0.01)
    return lambda value: value / top, [top * quarter / 4 for quarter in range(5)]


def _panel(
    name: str,
    ranks: Sequence[int],
    predicted: Sequence[float],
    perfect: Sequence[float],
    axis: Callable[[Sequence[float]], Axis] = _quarters,
) -> dict[str, Any]:
    place, ticks = axis([*predicted, *perfect])
    span = log10(ranks[-1] / ranks[0])
    across = [round(_WIDTH * (log10(n / ranks[0]) / span if span else 0.5), 1) for n in ranks]

    def down(value: float) -> float:
        return round(_HEIGHT * (1 - place(value)), 1)

    return {
        "name": name,
        "ticks": [(down(tick), f"{tick:g}") for tick in ticks],
        "points": [
            {"ranks": count, "x": x, "y": down(value), "ideal": down(ideal), "text": f"{value:.4g}"}
            for count, x, value, ideal in zip(ranks, across, predicted, perfect, strict=True)
        ],
    }
