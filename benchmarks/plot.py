"""Draw ping-pong time against message size, from what ``compare.py sizes --json`` wrote.

It needs matplotlib.
"""

import argparse
import json
import re
import statistics
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

UNITS = {"B": 1, "KiB": 1 << 10, "MiB": 1 << 20}
TICKS = ["8 B", "128 B", "2 KiB", "32 KiB", "512 KiB", "8 MiB"]


def in_bytes(label):
    number, unit = label.split()
    return int(number) * UNITS[unit]


def curves(measured):
    """Each MPI's median time in microseconds, by size."""
    found = defaultdict(dict)
    for row, times in measured.items():
        if size := re.fullmatch(r"ping-pong (.*), 2 ranks", row):
            for name, rounds in times.items():
                found[name][in_bytes(size[1])] = statistics.median(rounds) * 1e6
    return found


def draw(times):
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    absolute, relative = figure.subplots(1, 2, sharex=True)
    sizes = sorted(times["rte"])
    for name, by_size in times.items():
        width = 2.5 if name == "rte" else 1
        absolute.loglog(sizes, [by_size[size] for size in sizes], label=name, linewidth=width)
    absolute.set_ylabel("half a round trip, µs")
    absolute.legend(frameon=False)

    peers = [by_size for name, by_size in times.items() if name != "rte"]
    ratios = [times["rte"][size] / min(peer[size] for peer in peers) for size in sizes]
    relative.semilogx(sizes, ratios, marker="o")
    relative.axhline(1, color="grey", linewidth=1)
    relative.set(ylabel="rte / best peer", ylim=(0, None))
    for axes in (absolute, relative):
        axes.set_xticks(list(map(in_bytes, TICKS)), TICKS)
        axes.tick_params(axis="x", which="minor", bottom=False)
        axes.grid(alpha=0.3)
    return figure


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("times", type=Path)
parser.add_argument("picture", type=Path)
options = parser.parse_args()
draw(curves(json.loads(options.times.read_text()))).savefig(options.picture, dpi=100)
