"""Print so many megabytes in all, as lines of 100 bytes."""

import sys

from mpi4py import MPI

megabyte = (b"x" * 99 + b"\n") * 10_000
for _ in range(int(sys.argv[1]) // MPI.COMM_WORLD.size):
    sys.stdout.buffer.write(megabyte)
