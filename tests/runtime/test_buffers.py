"""What serves as a buffer."""

import ctypes
import mmap

import numpy as np
from runtime.ranks import fails_with, on_ranks


class Tensor:
    """Like PyTorch's, it has DLPack and no buffer protocol."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class DeviceArray:
    def __init__(self, address, length):
        interface = {"data": (address, False), "shape": (length,), "typestr": "<f8", "version": 3}
        self.__cuda_array_interface__ = interface


@on_ranks(2)
def test_tensors(MPI, comm):
    for dtype in ("i1", "u4", "f2", "f4", "c16"):
        array = np.ones((3, 4), dtype).T
        comm.Allreduce(MPI.IN_PLACE, Tensor(array))
        assert (array == 2).all()
    with fails_with(MPI.ERR_BUFFER, "not contiguous"):
        comm.Send(Tensor(array[::2]), 0)
    array.flags.writeable = False
    with fails_with(MPI.ERR_BUFFER, "read-only"):
        comm.Recv(Tensor(array))

    pinned = np.full(5, comm.rank + 1.0)
    comm.Allreduce(MPI.IN_PLACE, DeviceArray(pinned.ctypes.data, 5))
    assert (pinned == 3).all()

    # A GPU's memory has addresses in the process that the CPU may not touch.
    pages = mmap.mmap(-1, mmap.PAGESIZE)
    address = MPI.Get_address(pages)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), mmap.PAGESIZE, 0) == 0
    with fails_with(MPI.ERR_BUFFER, "in a GPU's memory"):
        comm.Send(DeviceArray(address, 5), 0)


@on_ranks(1)
def test_memory(MPI, comm):
    memory = MPI.Alloc_mem(16)
    memory[:] = 7
    memory[2:4] = b"ab"
    assert memory[1:5].tobytes() == b"\7ab\7"
    assert MPI.buffer.fromaddress(MPI.Aint_add(memory.address, 3), 1)[0] == ord("b")

    view = memoryview(memory)
    MPI.Free_mem(memory)
    assert (len(memory), view[2]) == (0, ord("a"))
    with fails_with(MPI.ERR_BASE, "has been freed"):
        MPI.Free_mem(view)
    with fails_with(MPI.ERR_NO_MEM):
        MPI.Alloc_mem(1 << 62)

    first, second, both = np.array([1], "i"), np.array([2], "i"), np.zeros(2, "i")
    scattered = MPI.INT.Create_hindexed_block(1, [*map(MPI.Get_address, (second, first))]).Commit()
    comm.Sendrecv([MPI.BOTTOM, 1, scattered], 0, 0, both)
    assert both.tolist() == [2, 1]


@on_ranks(2, timeout=110)
def test_more_than_2_gib(MPI, comm):
    """Only the receiver's pages are real: the sender's zeros are never written."""
    length = 2**31 + 12_345
    marks = [0, 2**31 - 1, 2**31, length - 1]

    def check(array):
        assert len(array) == length
        assert array[marks].tolist() == [1, 2, 3, 4]
        assert np.count_nonzero(array) == 4

    array = np.zeros(length, np.uint8)
    if comm.rank == 0:
        array[marks] = [1, 2, 3, 4]
        comm.Send(array, 1)
        comm.send({"weights": array}, 1)
    else:
        status = MPI.Status()
        comm.Recv(array, status=status)
        assert status.Get_count() == length
        check(array)
        del array
        check(comm.recv()["weights"])
