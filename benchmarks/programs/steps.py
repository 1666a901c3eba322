"""A solver's step under 30 frames of Python, without and with sampling. It needs ``--trace``.

A machine's speed drifts by more than sampling costs. So one job stops and starts its own sampler,
and each short batch of steps is set against the batch before it.
"""

import json
import statistics
import time

from mpi4py import MPI

from rte.mpi.runtime import lifecycle
from rte.tools.sampler import Sampler

PAIRS, STEPS, TERMS, DEPTH = 150, 100, 20_000, 30

comm = MPI.COMM_WORLD
owners = (getattr(each, "__self__", None) for each in lifecycle.finalizers)
(sampler,) = (each for each in owners if isinstance(each, Sampler))


def batch(switch):
    switch()
    comm.Barrier()
    began = time.perf_counter()
    for _ in range(STEPS):
        comm.allreduce(sum(term * term for term in range(TERMS)))
    return (time.perf_counter() - began) / STEPS


def compare():
    pairs = [(batch(sampler.stop), batch(sampler.start)) for _ in range(PAIRS)]
    plain = statistics.median(off for off, _ in pairs)
    return plain, plain * statistics.median(on / off for off, on in pairs)


work = compare
for _ in range(DEPTH):  # a function for each frame, since a recursion is cheaper to sample
    work = eval("lambda: work()", {"work": work})
times = work()
if comm.rank == 0:
    print(json.dumps({"A step, for sampling alone": times}))
