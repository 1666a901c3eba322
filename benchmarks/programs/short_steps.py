"""Short steps of work, with a call after each. Prints their mean time, and each work's CPU time.

short_steps.py --fit SECONDS    prints how often to repeat each kind of work for a step of that length
short_steps.py REPEATS          takes what that has printed
"""

import json
import sys
import time
from statistics import median

import numpy as np
from mpi4py import MPI

STEPS = 100
comm = MPI.COMM_WORLD
old, new = np.random.default_rng(0).random((2, 64, 64))
own, total = np.zeros(1), np.zeros(1)


def python(repeats):
    return sum(n * n % 11 for n in range(repeats))


def numpy(repeats):
    for _ in range(repeats):
        new[1:-1, 1:-1] = 0.25 * (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2])


def cpu_time(work, repeats):
    began = time.thread_time()
    work(repeats)
    return time.thread_time() - began


def fit(work, trial, seconds):
    return max(round(trial * seconds / median(cpu_time(work, trial) for _ in range(1000))), 1)


def measure(work, repeats, call):
    times = []
    for step in range(-10, STEPS):
        if step == 0:
            began = MPI.Wtime()
        times.append(cpu_time(work, repeats))
        call()
    return {"step": (MPI.Wtime() - began) / STEPS, "work": comm.allreduce(times[-STEPS:])}


if sys.argv[1] == "--fit":
    print(json.dumps([fit(python, 2000, float(sys.argv[2])), fit(numpy, 10, float(sys.argv[2]))]))
else:
    for_python, for_numpy = json.loads(sys.argv[1])
    rows = {
        "Python and allreduce": measure(python, for_python, lambda: comm.allreduce(1.0)),
        "NumPy and Allreduce": measure(numpy, for_numpy, lambda: comm.Allreduce(own, total)),
    }
    if comm.rank == 0:
        print(json.dumps(rows))
