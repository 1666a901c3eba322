"""Print the seconds from the last rank's kill until every survivor has a shrunken communicator."""

import os
import signal
import time

from mpi4py import MPI

comm = MPI.COMM_WORLD.Dup()
comm.Set_errhandler(MPI.ERRORS_RETURN)
comm.Shrink().Free()  # the first call of each kind is slow anywhere
killed_at = comm.bcast(time.monotonic() + 0.1)
if comm.rank == comm.size - 1:
    time.sleep(max(killed_at - time.monotonic(), 0))
    os.kill(os.getpid(), signal.SIGKILL)
try:
    comm.Barrier()
except MPI.Exception:
    comm.Revoke()
smaller = comm.Shrink()
seconds = smaller.allreduce(time.monotonic() - killed_at, MPI.MAX)
assert smaller.size == comm.size - 1
if smaller.rank == 0:
    print("shrunk after", seconds, flush=True)
