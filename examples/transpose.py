"""Transpose a matrix whose rows are spread over the ranks, as a parallel FFT does.

    mpirun -np 4 examples/transpose.py [SIDE [TIMES]]

SIDE must be a multiple of the number of ranks. It needs NumPy.
"""

import sys

import numpy as np
from mpi4py import MPI

side = int(sys.argv[1]) if len(sys.argv) > 1 else 480
times = int(sys.argv[2]) if len(sys.argv) > 2 else 101

comm = MPI.COMM_WORLD
height = side // comm.size
first = comm.rank * height * side
rows = np.arange(first, first + height * side, dtype=float).reshape(height, side)
outgoing, incoming = np.empty((2, comm.size, height, height))

comm.Barrier()
began = MPI.Wtime()
for _ in range(times):
    outgoing[:] = rows.reshape(height, comm.size, height).transpose(1, 2, 0)
    comm.Alltoall(outgoing, incoming)
    rows.reshape(height, comm.size, height)[:] = incoming.transpose(1, 0, 2)
seconds = MPI.Wtime() - began

first_column = comm.reduce(rows[:, 0].sum())
if comm.rank == 0:
    print(f"the first column adds up to {first_column:.0f}")
    print(f"{comm.size} ranks took {seconds:.6f} s")
