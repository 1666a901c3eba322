"""The table of rows, and the data that they send.

A row is a generator. It prepares, yields the step to be timed, and then checks the result.
"""

from contextlib import contextmanager
from functools import partial

import numpy as np
from mpi4py import MPI

KIB, MIB = 1 << 10, 1 << 20
SMALL, MEDIUM, LARGE, HUGE = SIZES = 8, 4 * KIB, 256 * KIB, 16 * MIB
ROWS = {}

comm = MPI.COMM_WORLD
rank, size = comm.rank, comm.size
left, right = (rank - 1) % size, (rank + 1) % size
partner = rank ^ 1 if rank ^ 1 < size else MPI.PROC_NULL

# All rows share these, since page faults on new buffers would take longer than the rows do.
_ramp = np.arange(HUGE // 8 + 8 * size, dtype=float)
_space = np.empty(HUGE // 8)


def family(name):
    return partial(_row, name)


def _row(family, name, *sizes):
    """Add a row, or one for each size in bytes. That one is given the size in doubles."""

    def add(generator):
        manager = contextmanager(generator)
        for each in sizes:
            ROWS[f"{family}: {name} {label(each)}"] = partial(manager, each // 8)
        if not sizes:
            ROWS[f"{family}: {name}"] = manager
        return generator

    return add


def label(length):
    units = (MIB, "MiB"), (KIB, "KiB"), (1, "B")
    return next(f"{length // unit} {name}" for unit, name in units if length >= unit)


def data(owner, count, start=0):
    """Part of what a rank sends. It differs from place to place, and from rank to rank."""
    first = 8 * owner + start
    return _ramp[first : first + count]


def space(count):
    return _space[:count]


def check(step, received, *expected):
    """Wipe `received` and take one more step, which must fill it with the expected pieces."""
    received.fill(-1)
    step()
    for piece in expected:
        assert np.array_equal(received[: len(piece)], piece)
        received = received[len(piece) :]
