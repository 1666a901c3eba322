"""Blocks go round a ring, but each rank waits for its neighbour's before it starts on its own.

    mpirun -np 4 --profile examples/slow/serial_ring.py [--fixed]

Sleep stands for the work, so that the fault looks the same on any number of cores.
"""

import sys
import time

from mpi4py import MPI

LAPS, SECONDS_PER_BLOCK = 12, 0.015

comm = MPI.COMM_WORLD
left, right = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
mine, theirs = bytearray(32_768), bytearray(32_768)

for _ in range(LAPS):
    if "--fixed" in sys.argv:
        time.sleep(SECONDS_PER_BLOCK)
        comm.Sendrecv(mine, right, recvbuf=theirs, source=left)
        continue
    if comm.rank > 0:
        comm.Recv(theirs, left)
    time.sleep(SECONDS_PER_BLOCK)
    comm.Send(mine, right)
    if comm.rank == 0:
        comm.Recv(theirs, left)

if comm.rank == 0:
    print(f"{comm.size} ranks made {LAPS} laps")
