"""One point of the sweep: the mean of x ** power over [0, 1], each rank taking some strips.

#RTE -n 2 --time 5m
"""

import os
import sys
from pathlib import Path

from mpi4py import MPI

STRIPS = 10_000

comm = MPI.COMM_WORLD
power = int(sys.argv[1] if sys.argv[1:] else os.environ["RTE_ARRAY_INDEX"])
midpoints = ((strip + 0.5) / STRIPS for strip in range(comm.rank, STRIPS, comm.size))
mean = comm.reduce(sum(x**power for x in midpoints) / STRIPS)
if comm.rank == 0:
    Path(f"sweep-results/{power}.txt").write_text(f"{mean!r} {comm.size}\n")
