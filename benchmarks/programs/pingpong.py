"""Half a round trip between two ranks, for each size in bytes that is given."""

import sys

import numpy as np
from mpi4py import MPI
from timing import measure, size_label

comm = MPI.COMM_WORLD
assert comm.size == 2
other = 1 - comm.rank

for size in map(int, sys.argv[1:]):
    sent, received = np.full(size, comm.rank + 1, "B"), np.zeros(size, "B")

    def ping(turns, sent=sent, received=received):
        for _ in range(turns):
            comm.Send(sent, other)
            comm.Recv(received, other)

    def pong(turns, sent=sent, received=received):
        for _ in range(turns):
            comm.Recv(received, other)
            comm.Send(sent, other)

    measure(f"ping-pong {size_label(size)}", pong if comm.rank else ping, parts=2)
    assert (received == other + 1).all()
