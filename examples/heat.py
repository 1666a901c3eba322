"""Heat spreading over a square plate: Jacobi iteration on bands of rows, with a halo exchange.

    mpirun -np 8 --hostfile hosts examples/heat.py [SIDE [STEPS]]

The result is the same, bit for bit, on any number of ranks. It needs NumPy.
"""

import sys
import zlib

import numpy as np
from mpi4py import MPI

side = int(sys.argv[1]) if len(sys.argv) > 1 else 256
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 500

comm = MPI.COMM_WORLD
above = comm.rank - 1 if comm.rank > 0 else MPI.PROC_NULL
below = comm.rank + 1 if comm.rank < comm.size - 1 else MPI.PROC_NULL
rows = [len(band) for band in np.array_split(range(side), comm.size)]

band = np.zeros((rows[comm.rank] + 2, side))  # the first and last row are the halo
if comm.rank == 0:
    band[0] = 100.0
change = np.zeros(1)

comm.Barrier()
began = MPI.Wtime()
for _ in range(steps):
    exchange = [
        comm.Irecv(band[0], above),
        comm.Irecv(band[-1], below),
        comm.Isend(band[1], above),
        comm.Isend(band[-2], below),
    ]
    MPI.Request.Waitall(exchange)
    inner = (band[:-2, 1:-1] + band[2:, 1:-1] + band[1:-1, :-2] + band[1:-1, 2:]) / 4
    change[0] = np.abs(inner - band[1:-1, 1:-1]).max(initial=0)
    comm.Allreduce(MPI.IN_PLACE, change, MPI.MAX)
    band[1:-1, 1:-1] = inner
seconds = MPI.Wtime() - began

plate = np.empty((side, side)) if comm.rank == 0 else None
comm.Gatherv(band[1:-1], [plate, [count * side for count in rows]])
if comm.rank == 0:
    print(f"last change {change[0]:.12f}, checksum {zlib.crc32(plate):08x}")
    print(f"{comm.size} ranks took {seconds:.6f} s")
