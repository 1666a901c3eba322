"""Sends data in every way between four ranks. Rank 0 prints a digest of all that arrived.

It does without NumPy, which takes an emulated machine long to import.
"""

import hashlib
import json
import mmap
import os
import random
import warnings
from array import array

from mpi4py import MPI

from rte.mpi.binding.core import process

comm = MPI.COMM_WORLD
assert comm.size == 4
rank, partner = comm.rank, comm.rank ^ 2
digest = hashlib.sha256()
SIZES = (0, 1, 200, 2000, 2001, 16336, 16337, 65536, 65537, (1 << 20) + 1)


def data(size, *seed):
    return random.Random(repr(seed)).randbytes(size)


def arrived(got, expected):
    assert bytes(got) == bytes(expected)
    digest.update(got)


def point_to_point():
    for size in SIZES:
        for receives_first in (True, False):
            buffer = bytearray(size)
            requests = [comm.Irecv(buffer, partner)] if receives_first else []
            comm.Barrier()
            requests.append(comm.Isend(data(size, rank), partner))
            if not receives_first:
                comm.Probe(partner)
                requests.append(comm.Irecv(buffer, partner))
            MPI.Request.Waitall(requests)
            arrived(buffer, data(size, partner))


def a_backlog():
    sends = [comm.isend(number, partner) for number in range(600)]
    assert [comm.recv(source=partner) for _ in sends] == list(range(600))
    MPI.Request.waitall(sends)


def gaps():
    count, every_other = 100_000, MPI.BYTE.Create_resized(0, 2).Commit()
    dense, sparse = bytearray(count), bytearray(2 * count)
    comm.Sendrecv([data(2 * count, rank), count, every_other], partner, recvbuf=dense)
    arrived(dense, data(2 * count, partner)[::2])
    comm.Sendrecv(data(count, rank), partner, recvbuf=[sparse, count, every_other])
    arrived(sparse[::2], data(count, partner))


def new_memory_at_an_old_address():
    size, addresses = 1 << 18, []
    for turn in range(6):
        with mmap.mmap(-1, size) as sent, mmap.mmap(-1, size) as received:
            addresses.append(MPI.Get_address(received))
            sent[:] = data(size, rank, turn)
            comm.Sendrecv(sent, partner, recvbuf=received)
            arrived(received[:], data(size, partner, turn))
    assert len(set(addresses)) < len(addresses)


def a_fork_in_mid_transfer():
    size = 1 << 18
    buffer = bytearray(size)
    requests = [comm.Irecv(buffer, partner)]
    comm.Barrier()
    requests.append(comm.Isend(sent := data(size, rank), partner))
    warnings.filterwarnings("ignore", ".* is multi-threaded", DeprecationWarning)  # from 3.12 on
    if not (child := os.fork()):
        buffer[:] = sent
        raise SystemExit(7)  # through the exit handlers
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    MPI.Request.Waitall(requests)
    arrived(buffer, data(size, partner))


def collectives():
    for count in (1, 40_000):
        total = array("q", bytes(8 * count))
        comm.Allreduce(array("q", range(rank, rank + count)), total)
        arrived(total, array("q", range(6, 6 + 4 * count, 4)))
        shared = bytearray(data(8 * count, rank))
        comm.Bcast(shared, 3)
        arrived(shared, data(8 * count, 3))
        size = 2 * count
        blocks = bytearray(4 * size)
        comm.Alltoall(b"".join(data(size, rank, other) for other in range(4)), blocks)
        arrived(blocks, b"".join(data(size, other, rank) for other in range(4)))


def one_sided():
    for size in (8, 1 << 18):
        memory, fetched = bytearray(size), bytearray(size)
        window = MPI.Win.Create(memory, comm=comm)
        window.Fence()
        window.Put(data(size, rank), partner)
        window.Fence(MPI.MODE_NOSUCCEED)
        arrived(memory, data(size, partner))
        window.Lock(partner, MPI.LOCK_SHARED)
        window.Get(fetched, partner)
        window.Unlock(partner)
        arrived(fetched, data(size, rank))
        window.Free()
    counter = array("q", [0])
    window = MPI.Win.Create(counter, comm=comm)
    window.Fence()
    window.Accumulate(array("q", [rank + 1]), partner)
    window.Fence()
    window.Free()
    arrived(counter, array("q", [partner + 1]))


point_to_point()
a_backlog()
gaps()
new_memory_at_an_old_address()
a_fork_in_mid_transfer()
collectives()
one_sided()
results = comm.gather((digest.hexdigest(), process.numbered(partner).transport))
if results:
    digests, transports = zip(*results, strict=True)
    print(json.dumps({"digests": digests, "transports": transports}))
