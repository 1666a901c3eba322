"""Brings the interpreter's and NumPy's code back into the core, before a rank's clock runs again.

In a real run, a rank keeps its core's caches, TLB and branch predictors from one step to the next.
Here it loses them in each pause. Most of what that costs is for code, which all programs share, and
not for their data. So this does a little of everything common, and nothing that a program can see.
"""

import sys
from _pickle import dumps, loads
from typing import Any

_ITEMS = 600  # enough that NumPy drops the GIL and calls malloc, as it does for real arrays


def run() -> None:
    _use_python()
    numpy = sys.modules.get("numpy")
    if type(numpy) is type(sys) and "ones" in vars(numpy):  # not a mock, and not half imported
        _use_numpy(numpy)


def _use_python() -> None:
    total, mean, table = 0, 0.0, {}
    for number in range(250, 270):
        total += number * number % 7 - number // 3
        mean = 0.5 * (mean + abs(total) / number) - 1.0
        table[number] = [total, mean][number & 1]
    values = sorted(value for value in table.values() if value < total + 100)
    loads(dumps({"values": values[:2], "text": f"{min(len(values), sum(values))}"}))


def _use_numpy(numpy: Any) -> None:
    line = numpy.ones(_ITEMS)
    grid = numpy.zeros((_ITEMS // 20, 20))
    for _ in range(2):
        line[1:] = (line[1:] + line[:-1]) * 0.5 - line[1:] / 2
        grid[1:, 1:] += grid[:-1, :-1] * line[0]
    numpy.sqrt(abs(line.copy())).sum()
    (line @ line) + grid.max()
