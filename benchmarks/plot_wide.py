"""Draw each row's ratio and print the summary, from what ``wide.py --json`` wrote.

It needs matplotlib.
"""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean

import ratios
from matplotlib.figure import Figure

LEAST, MOST = 1 / 16, 4  # a ratio beyond these is drawn at the edge
TICKS = {1 / 16: "≤1/16", 1 / 4: "1/4", 1 / 2: "1/2", 1: "1", 2: "2", 4: "≥4"}


def clipped(value):
    return min(max(value, LEAST), MOST)


def draw(measured):
    columns = {title: ratios.by_family(rows) for title, rows in measured.items()}
    families = list(dict.fromkeys(family for column in columns.values() for family in column))
    figure = Figure(figsize=(1.5 + 2.8 * len(columns), 5), layout="constrained")
    panels = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
    for axes, (title, column) in zip(panels, columns.items(), strict=True):
        for family, found in column.items():
            level = families.index(family)
            axes.scatter(
                [clipped(each.value) for each in found],
                [level + 0.6 * ((index + 0.5) / len(found) - 0.5) for index in range(len(found))],
                c=["tab:red" if each.low > 1 else "tab:blue" for each in found],
                s=12, alpha=0.7, linewidths=0,
            )  # fmt: skip
            mean = clipped(geometric_mean(each.value for each in found))
            axes.vlines(mean, level - 0.4, level + 0.4, color="black")
        axes.axvline(1, color="grey", linewidth=1)
        axes.set(title=title, xscale="log", xlim=(LEAST / 1.2, MOST * 1.2))
        axes.set_xticks(list(TICKS), TICKS.values())
        axes.minorticks_off()
        axes.grid(axis="x", alpha=0.3)
    panels[0].set_yticks(range(len(families)), families)
    panels[0].invert_yaxis()
    figure.supxlabel(
        "rte's time / the best peer's. A dot is a row, red if slower in every round;"
        " a bar is the geometric mean.",
        fontsize="medium",
    )
    return figure


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("times", type=Path)
parser.add_argument("picture", type=Path)
options = parser.parse_args()
measured = json.loads(options.times.read_text())
draw(measured).savefig(options.picture, dpi=100)
print(ratios.summary(measured))
