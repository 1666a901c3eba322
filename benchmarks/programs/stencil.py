"""A halo exchange and a reduction, six calls a step, for a trace of any size."""

import sys

from mpi4py import MPI

comm = MPI.COMM_WORLD
neighbours = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
edge, halos, total = bytearray(2048), [bytearray(2048), bytearray(2048)], bytearray(8)
for _ in range(int(sys.argv[1])):
    requests = [comm.Irecv(halo, rank) for halo, rank in zip(halos, neighbours, strict=True)]
    requests += [comm.Isend(edge, rank) for rank in neighbours]
    MPI.Request.Waitall(requests)
    comm.Allreduce(MPI.IN_PLACE, [total, MPI.DOUBLE])
