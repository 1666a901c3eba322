"""halo.py BYTES: 100 steps of exchange with four neighbours, on a periodic grid."""

import sys

from mpi4py import MPI

grid = MPI.COMM_WORLD.Create_cart(MPI.Compute_dims(MPI.COMM_WORLD.size, 2), periods=(True, True))
neighbours = [*grid.Shift(0, 1), *grid.Shift(1, 1)]
edge, *halos = (bytearray(int(sys.argv[1])) for _ in range(5))
for _ in range(100):
    requests = [grid.Irecv(halos[side], peer, side ^ 1) for side, peer in enumerate(neighbours)]
    requests += [grid.Isend(edge, peer, side) for side, peer in enumerate(neighbours)]
    MPI.Request.Waitall(requests)
