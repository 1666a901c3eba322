"""Short steps of work, with a call after each. Prints their mean time, and each work's CPU time.

short_steps.py --fit SECONDS    prints how often to repeat each kind of work to take that long
short_steps.py REPEATS          takes what that has printed
"""

import json
import sys
import time
from statistics import median

import numpy as np
from mpi4py import MPI

STEPS = 50
comm = MPI.COMM_WORLD
old, new = np.random.default_rng(0).random((2, 64, 64))
own, total = np.zeros(1), np.zeros(1)
neighbours = {0: (comm.rank - 1) % comm.size, -1: (comm.rank + 1) % comm.size}


def python(repeats):
    return sum(n * n % 11 for n in range(repeats))


def stencil(repeats):
    for _ in range(repeats):
        new[1:-1, 1:-1] = 0.25 * (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2])


def statistics(repeats):
    for _ in range(repeats):
        weights = np.exp(-(old[0] ** 2))
        np.where(weights > weights.mean(), weights, 0).cumsum().argmax()


def exchange():
    requests = [comm.Irecv(new[side], peer) for side, peer in neighbours.items()]
    requests += [comm.Isend(old[side], peer) for side, peer in neighbours.items()]
    MPI.Request.Waitall(requests)


def cpu_time(work, repeats):
    began = time.thread_time()
    work(repeats)
    return time.thread_time() - began


def fit(work, trial, seconds):
    return max(round(trial * seconds / median(cpu_time(work, trial) for _ in range(300))), 1)


def measure(work, repeats, call):
    times = []
    for step in range(-10, STEPS):
        if step == 0:
            began = MPI.Wtime()
        times.append(cpu_time(work, repeats))
        call()
    return {"step": (MPI.Wtime() - began) / STEPS, "work": comm.allreduce(times[-STEPS:])}


ROWS = {  # the work, how often to repeat it in a trial, and the call
    "Python loop and allreduce": (python, 2000, lambda: comm.allreduce(1.0)),
    "NumPy stencil and Allreduce": (stencil, 10, lambda: comm.Allreduce(own, total)),
    "NumPy statistics and halos": (statistics, 10, exchange),
}

if sys.argv[1] == "--fit":
    result = {row: fit(work, trial, float(sys.argv[2])) for row, (work, trial, _) in ROWS.items()}
else:
    fitted = json.loads(sys.argv[1])
    result = {row: measure(work, fitted[row], call) for row, (work, _, call) in ROWS.items()}
if comm.rank == 0:
    print(json.dumps(result))
