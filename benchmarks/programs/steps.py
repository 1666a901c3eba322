"""A solver's steps under 30 frames of Python, to show what sampling its stack costs."""

import json
import time

from mpi4py import MPI

comm = MPI.COMM_WORLD
STEPS, TERMS, DEPTH = 1000, 20_000, 30
PAUSE = 2e-6  # a turn of the loop in `paused` takes far less, unless it loses its core


def step():
    comm.Barrier()
    began = time.perf_counter()
    for _ in range(STEPS):
        comm.allreduce(sum(term * term for term in range(TERMS)))
    return (time.perf_counter() - began) / STEPS


def paused():
    """The pauses in a millisecond of computing. Unlike a step's time, they do not drift."""
    lost, last = 0.0, time.perf_counter()
    end = last + 1
    while last < end:
        before, last = last, time.perf_counter()
        lost += last - before if last - before > PAUSE else 0
    return lost / 1000


def nested(work):
    """Each frame is a function of its own, since a recursion is cheaper to sample."""
    for _ in range(DEPTH):
        work = eval("lambda: work()", {"work": work})
    return work()


times = {"A step, 30 frames deep": nested(step), "Pauses in 1,000 µs of work": nested(paused)}
if comm.rank == 0:
    print(json.dumps(times))
