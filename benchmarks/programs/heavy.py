"""Mostly computation, out of balance, with an exchange and a sum each step. Prints its time."""

import numpy as np
from mpi4py import MPI

comm, began = MPI.COMM_WORLD, MPI.Wtime()
values, other = np.linspace(0, 1, 20_000), 1 - comm.rank
for _ in range(40):
    for _ in range(30 + 10 * comm.rank):
        values = np.cos(values)
    comm.Sendrecv_replace(values, other, source=other)
    comm.allreduce(sum(n * n for n in range(100_000)))
if comm.rank == 0:
    print(MPI.Wtime() - began)
