"""The time for each message of a one-way stream, for each size in bytes that is given."""

import sys

import numpy as np
from mpi4py import MPI
from timing import measure, size_label

WINDOW = 32  # messages that are under way at once

comm = MPI.COMM_WORLD
assert comm.size == 2

for size in map(int, sys.argv[1:]):
    buffers = list(np.full((WINDOW, size), 1 - comm.rank, "B"))

    def send(turns, buffers=buffers):
        for _ in range(turns):
            MPI.Request.Waitall([comm.Isend(buffer, 1) for buffer in buffers])
            comm.Recv(bytearray(), 1)

    def receive(turns, buffers=buffers):
        for _ in range(turns):
            MPI.Request.Waitall([comm.Irecv(buffer, 0) for buffer in buffers])
            comm.Send(b"", 0)

    measure(f"stream of {size_label(size)}", receive if comm.rank else send, parts=WINDOW)
    assert all(buffer.all() for buffer in buffers)
