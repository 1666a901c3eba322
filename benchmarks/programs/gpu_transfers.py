"""Ping-pong and Allreduce of CuPy arrays: `direct`, `synchronised` first, or copied `by-hand`."""

import sys

import cupy
import cupyx
from mpi4py import MPI
from timing import measure, size_label

comm = MPI.COMM_WORLD
assert comm.size == 2
other, way = 1 - comm.rank, sys.argv[1]
cupy.cuda.Device(comm.rank % cupy.cuda.runtime.getDeviceCount()).use()
stream = cupy.cuda.get_current_stream()


def time_calls(size):
    sent = cupy.full(size // 4, comm.rank + 1, "f4")
    received = cupy.zeros_like(sent)
    pinned = [cupyx.empty_like_pinned(sent) for _ in range(2 * (way == "by-hand"))]

    def outgoing():
        if way == "synchronised":  # as a program must be, to be right on other MPIs
            stream.synchronize()
        return sent.get(out=pinned[0]) if pinned else sent

    def into_received(call):
        call(pinned[1] if pinned else received)
        if pinned:
            received.set(pinned[1])
            stream.synchronize()

    def ping_pong(turns):
        for turn in range(2 * turns):
            if turn % 2 == comm.rank:
                comm.Send(outgoing(), other)
            else:
                into_received(lambda target: comm.Recv(target, other))

    def allreduce(turns):
        for _ in range(turns):
            into_received(lambda target: comm.Allreduce(outgoing(), target))

    def copy(turns):
        for _ in range(turns * (comm.rank == 0)):
            received.data.copy_from_device_async(sent.data, size, stream)
            stream.synchronize()

    measure(f"ping-pong {size_label(size)}", ping_pong, parts=2)
    assert (received == other + 1).all()
    measure(f"Allreduce {size_label(size)}", allreduce)
    assert (received == 3).all()
    measure(f"copy within a GPU {size_label(size)}", copy)


for size in map(int, sys.argv[2:]):
    time_calls(size)
