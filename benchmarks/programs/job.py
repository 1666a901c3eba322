"""The least that a job does: start, import any modules named, one allreduce, end."""

import sys

from mpi4py import MPI

for module in sys.argv[1:]:
    __import__(module)
comm = MPI.COMM_WORLD
ranks = comm.allreduce(1)
if comm.rank == 0:
    print(ranks, "ranks")
