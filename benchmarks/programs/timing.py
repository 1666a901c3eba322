"""Times a piece of work that all ranks do together, the same way on every MPI."""

import json
import statistics

from mpi4py import MPI

BATCH_SECONDS = 0.02
BATCHES = 7
PATIENCE = 0.5  # an MPI that spins on a shared core can take this long over one call


def measure(name, work, parts=1):
    """Print the median time of one of the `parts` of one turn of ``work(turns)``."""
    comm = MPI.COMM_WORLD

    def batch(turns):
        comm.Barrier()
        began = MPI.Wtime()
        work(turns)
        return comm.allreduce(MPI.Wtime() - began, MPI.MAX)

    turns = 1
    batch(turns)  # makes connections and touches memory
    while batch(turns) < BATCH_SECONDS:
        turns *= 2
    times = []
    while len(times) < BATCHES and sum(times) < PATIENCE:
        times.append(batch(turns))
    if comm.rank == 0:
        print(json.dumps({name: statistics.median(times) / turns / parts}), flush=True)


def size_label(size):
    for unit, label in ((1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B")):
        if size >= unit:
            return f"{size // unit} {label}"
    raise ValueError(size)
