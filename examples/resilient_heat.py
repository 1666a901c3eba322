"""The solver of heat.py, which goes on when ranks or hosts die and ends with the same bits.

    mpirun --with-ft ulfm -np 8 --hostfile hosts examples/resilient_heat.py [SIDE [STEPS]]

Every rank keeps the plate as it was at the last checkpoint. After a failure the survivors divide
it anew, and repeat the steps since then. Kill any ranks, or let --lose-rank and --lose-host do it.
"""

import argparse
import os
import signal
import zlib

import numpy as np
from mpi4py import MPI

STEPS_A_CHECKPOINT = 20

parser = argparse.ArgumentParser()
parser.add_argument("side", type=int, nargs="?", default=256)
parser.add_argument("steps", type=int, nargs="?", default=500)
parser.add_argument("--lose-rank", type=int, help="it dies after a third of the steps")
parser.add_argument("--lose-host", help="its daemon is killed after two thirds")
options = parser.parse_args()


def stage_failures(step):
    if step == options.steps // 3 and MPI.COMM_WORLD.rank == options.lose_rank:
        os.kill(os.getpid(), signal.SIGKILL)
    if step == 2 * options.steps // 3 and MPI.Get_processor_name() == options.lose_host:
        os.kill(os.getppid(), signal.SIGKILL)
        signal.pause()


def advance(comm, plate, steps):
    """Return the plate after these steps. Its first and last row never change."""
    above = comm.rank - 1 if comm.rank > 0 else MPI.PROC_NULL
    below = comm.rank + 1 if comm.rank < comm.size - 1 else MPI.PROC_NULL
    rows = [len(band) for band in np.array_split(range(options.side), comm.size)]
    band = plate[sum(rows[: comm.rank]) :][: rows[comm.rank] + 2].copy()
    for step in steps:
        stage_failures(step)
        comm.Sendrecv(band[1], above, recvbuf=band[-1], source=below)
        comm.Sendrecv(band[-2], below, recvbuf=band[0], source=above)
        band[1:-1, 1:-1] = (band[:-2, 1:-1] + band[2:, 1:-1] + band[1:-1, :-2] + band[1:-1, 2:]) / 4
    result = plate.copy()
    comm.Allgatherv(band[1:-1], [result[1:-1], [count * options.side for count in rows]])
    return result


def attempt(comm, task, *arguments):
    """Return the task's result on all ranks, or None on all if a failure has spoilt it on any."""
    result = None
    try:
        result = task(comm, *arguments)
    except MPI.Exception as error:
        if error.Get_error_class() not in (MPI.ERR_PROC_FAILED, MPI.ERR_REVOKED):
            raise
        comm.Revoke()  # or a rank that waits for this one would never learn of it
    try:
        return result if comm.Agree(result is not None) else None
    except MPI.Exception:  # Agree raises on all ranks or on none
        return None


comm = MPI.COMM_WORLD.Dup()
plate = np.zeros((options.side + 2, options.side))
plate[0] = 100.0
done = 0
while done < options.steps:
    steps = range(done, min(done + STEPS_A_CHECKPOINT, options.steps))
    if (result := attempt(comm, advance, plate, steps)) is not None:
        plate, done = result, steps.stop
        continue
    broken, comm = comm, comm.Shrink()
    broken.Free()
    if comm.rank == 0:
        print(f"going on from step {done} with {comm.size} ranks")

if comm.rank == 0:
    print(f"{comm.size} ranks finished, checksum {zlib.crc32(plate[1:-1]):08x}")
