"""Each rank hands its particles to its neighbour one at a time, where one message would do.

mpirun -np 4 --profile examples/slow/tiny_messages.py [--fixed]
"""

import sys

from mpi4py import MPI

PARTICLES = 20_000

comm = MPI.COMM_WORLD
left, right = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
leaving = [(comm.rank, 0.5 * number) for number in range(PARTICLES)]

if "--fixed" in sys.argv:
    arrived = comm.sendrecv(leaving, right, source=left)
else:
    arrived = []
    for particle in leaving:
        arrived.append(comm.sendrecv(particle, right, source=left))

if comm.rank == 0:
    print(f"{comm.size} ranks each took in {len(arrived)} particles")
