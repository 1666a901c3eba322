"""A solver whose cells are dealt out badly: the last rank gets three times its share.

    mpirun -np 4 --profile examples/slow/one_slow_rank.py [--fixed]

Sleep stands for the work, so that the fault looks the same on any number of cores.
"""

import sys
import time

from mpi4py import MPI

CELLS, STEPS, SECONDS_PER_CELL = 12_000, 20, 5e-6

comm = MPI.COMM_WORLD
left, right = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
if "--fixed" in sys.argv:
    cells = CELLS // comm.size
else:
    cells = CELLS // (comm.size + 2) * (3 if comm.rank == comm.size - 1 else 1)
edge, halo = bytearray(16_384), bytearray(16_384)

for _ in range(STEPS):
    comm.Sendrecv(edge, right, recvbuf=halo, source=left)
    time.sleep(cells * SECONDS_PER_CELL)
    updated = comm.allreduce(cells)

if comm.rank == 0:
    print(f"{comm.size} ranks updated {updated} cells {STEPS} times")
