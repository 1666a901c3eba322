"""A heat solver whose last rank fits the same boundary values anew in every step.

    mpirun -np 2 --profile examples/slow/slow_function.py [--fixed]

The work is real, so give each rank a core of its own.
"""

import functools
import sys

import numpy as np
from mpi4py import MPI

SIZE, STEPS = 400, 30

comm = MPI.COMM_WORLD


def fit_boundary():
    readings = np.cos(np.linspace(0, 9, 100 * SIZE))
    curve = np.polyfit(np.linspace(0, 1, readings.size), readings, 15)
    return np.polyval(curve, np.linspace(0, 1, SIZE))


def smooth(grid):
    for _ in range(10):
        grid[1:-1, 1:-1] = (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]) / 4


def exchange(grid):
    above = comm.rank - 1 if comm.rank else MPI.PROC_NULL
    below = comm.rank + 1 if comm.rank + 1 < comm.size else MPI.PROC_NULL
    comm.Sendrecv(grid[1], above, recvbuf=grid[-1], source=below)
    comm.Sendrecv(grid[-2], below, recvbuf=grid[0], source=above)


def solve(boundary):
    grid = np.zeros((SIZE, SIZE))
    for _ in range(STEPS):
        if comm.rank == comm.size - 1:
            grid[-1] = boundary()
        smooth(grid)
        exchange(grid)
    return comm.allreduce(grid[1:-1].sum())


heat = solve(functools.cache(fit_boundary) if "--fixed" in sys.argv else fit_boundary)
if comm.rank == 0:
    print(f"{comm.size} ranks hold a heat of {heat:.1f}")
