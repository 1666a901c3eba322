"""Collectives, given as NAME:BYTES. The bytes are those of the larger buffer."""

import sys

import numpy as np
from mpi4py import MPI
from timing import measure, size_label

comm = MPI.COMM_WORLD
rank, size = comm.rank, comm.size


def prepare(name, count):
    """Return the arguments, and what the last of them must hold afterwards."""
    block = max(count // size, 1)
    everyones = np.repeat(np.arange(size, dtype=float), block)
    match name:
        case "Barrier":
            return (), None
        case "Bcast":
            return (np.full(count, rank + 1.0),), 1
        case "Allreduce":
            return (np.full(count, float(rank)), np.zeros(count)), sum(range(size))
        case "Allgather":
            return (np.full(block, float(rank)), np.zeros(block * size)), everyones
        case "Alltoall":
            return (np.full(block * size, float(rank)), np.zeros(block * size)), everyones


for name, length in (word.split(":") for word in sys.argv[1:]):
    arguments, expected = prepare(name, int(length) // 8)
    collective = getattr(comm, name)

    def work(turns, collective=collective, arguments=arguments):
        for _ in range(turns):
            collective(*arguments)

    measure(f"{name} {size_label(int(length))}" if arguments else name, work)
    assert not arguments or (arguments[-1] == expected).all()
