"""Run an Alltoall, and print the memory of a rank and of mpirun, whose pid is given."""

import sys
from array import array
from pathlib import Path

from mpi4py import MPI


def mebibytes(pid):
    """Its share of the memory that it maps: a page that N processes share counts 1/N."""
    return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1024


comm = MPI.COMM_WORLD
for block in (1, 128):  # the algorithms for small and for large blocks differ
    received = array("q", [0]) * (comm.size * block)
    comm.Alltoall(array("q", [comm.rank]) * (comm.size * block), received)
    assert list(received[::block]) == list(range(comm.size))
comm.Barrier()
total = comm.reduce(mebibytes("self"))
if comm.rank == 0:
    print(f"{total / comm.size:.1f} MiB | {mebibytes(sys.argv[1]):.1f} MiB")
comm.Barrier()
