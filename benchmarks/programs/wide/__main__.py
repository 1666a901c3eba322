"""wide PATTERN SECONDS DIRECTORY [ROW...]: time each row that matches, but for those named.

Rank 0 prints a row's name before it begins, so that the reader knows which one hung or failed.
"""

import importlib
import json
import os
import re
import statistics
import sys
import traceback

import numpy as np
from mpi4py import MPI
from rows import ROWS, comm

MODULES = [
    "messages", "collective_forms", "datatypes", "communicators", "one_sided", "objects", "files",
    "threads", "particles", "conjugate_gradient",
]  # fmt: skip
BATCHES = 5


def batch(step, turns):
    """Return the seconds that the slowest rank takes."""
    comm.Barrier()
    began = MPI.Wtime()
    for _ in range(turns):
        step()
    seconds = np.array([MPI.Wtime() - began])
    comm.Allreduce(MPI.IN_PLACE, seconds, MPI.MAX)
    return float(seconds[0])


def measure(step, budget):
    """Return the median time of a step, over batches that take about `budget` seconds in all."""
    step()  # makes connections and touches memory
    turns, aim = 1, budget / BATCHES
    while (seconds := batch(step, turns)) < aim / 2:
        turns = min(turns * 16, int(turns * aim / seconds))
    times = [seconds]
    while len(times) < BATCHES and (len(times) < 3 or sum(times) < budget) and sum(times) < 1:
        times.append(batch(step, turns))
    return statistics.median(times) / turns


def say(row, seconds):
    if comm.rank == 0:
        print(json.dumps({"row": row, "seconds": seconds}), flush=True)


def main(pattern, budget, directory, *skipped):
    for module in MODULES:
        importlib.import_module(module)
    os.chdir(directory)
    for name, row in ROWS.items():
        if re.search(pattern, name) and name not in skipped:
            say(name, None)
            comm.Barrier()  # no rank may fail before that
            with row() as step:
                seconds = measure(step, float(budget))
            comm.Barrier()  # every rank has checked its result
            say(name, seconds)


try:
    main(*sys.argv[1:])
except Exception:
    traceback.print_exc()
    comm.Abort(1)
