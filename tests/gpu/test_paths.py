"""Which way the data goes, what is kept, and what happens when the driver fails."""

import numpy as np
from gpu.jobs import on_gpus
from runtime.ranks import fails_with

MIB = 1 << 20


def mappings():
    from gpu.arrays import calls

    return calls("cuIpcOpenMemHandle") - calls("cuIpcCloseMemHandle")


@on_gpus(2, paths=["default"], needs=["stand_in"])
def test_by_default_only_the_pipeline_runs_and_it_is_bounded(MPI, comm):
    from gpu.arrays import Array, calls

    array = Array(np.ones(8 * MIB, "u1"))
    column = MPI.BYTE.Create_vector(MIB, 1, 2).Commit()
    comm.Bcast([array, 1], 0)
    pinned, copies = calls("cuMemAllocHost"), calls("cuMemcpyAsync")
    comm.Send(array, 1) if comm.rank == 0 else comm.Recv(array)
    assert calls("cuMemcpyAsync") - copies == 18  # in chunks, whatever the transport's pieces
    comm.Bcast([array, 1, column], 0)
    comm.Allreduce(MPI.IN_PLACE, array)
    assert calls("cuMemAllocHost") == pinned
    for name in "cuIpcGetMemHandle", "cuLaunchKernel", "cuCtxSynchronize", "cuMemFree":
        assert calls(name) == 0


@on_gpus(2, paths=["fast"], needs=["stand_in"])
def test_large_messages_and_reductions_stay_on_the_device(MPI, comm):
    from gpu.arrays import InterfaceArray, calls

    array = InterfaceArray(np.ones(MIB, "f4"))
    rows = MPI.FLOAT.Create_vector(512, 256, 512).Commit()
    for message in array, [array, 1, rows]:
        comm.Send(message, 1) if comm.rank == 0 else comm.Recv(message)
    assert calls("cuEventRecord") == 0  # as each copy to or from the host has
    launches = calls("cuLaunchKernel")
    comm.Allreduce(MPI.IN_PLACE, array)
    assert calls("cuLaunchKernel") > launches and calls("cuEventRecord") == 0
    assert (array.get() == 2).all()


@on_gpus(2, paths=["ipc"])
def test_an_address_that_comes_back_is_mapped_anew(MPI, comm):
    from gpu import arrays

    addresses = set()
    for turn in range(80):
        array = arrays.Array(np.full(100_000, turn * (comm.rank == 0), "u1"))
        comm.Send(array, 1) if comm.rank == 0 else comm.Recv(array)
        assert (array.get() == turn).all()
        addresses.add(array.address)
        array.free()
    assert not arrays.IS_STAND_IN or (len(addresses) < 3 and mappings() <= 2)


@on_gpus(2, paths=["ipc"], needs=["stand_in"])
def test_mappings_are_reused_bounded_and_given_up(MPI, comm):
    from gpu.arrays import Array, calls
    from harness import wait_until

    def send(array):
        comm.Send(array, 1) if comm.rank == 0 else comm.Recv(array)

    many = [Array(np.zeros(70_000, "u1")) for _ in range(100)]
    for _ in range(100):
        send(many[0])
    assert comm.rank == 0 or 0 < calls("cuIpcOpenMemHandle") < 50
    for array in many:
        send(array)
        assert mappings() <= 64
    wait_until(lambda: mappings() == 0, "the mappings to go, with no call of MPI")


@on_gpus(2, paths=["fast"], needs=["stand_in"])
def test_a_fast_path_that_is_refused_gives_way(MPI, comm):
    from gpu.arrays import OUT_OF_MEMORY, Array, fail, pattern

    rows = MPI.BYTE.Create_vector(600, 1000, 1001).Commit()
    comm.Bcast(Array([0]), 0)
    for name in "cuIpcGetMemHandle", "cuIpcOpenMemHandle", "cuMemAlloc":
        array = Array(pattern(MIB, comm.rank))
        fail(name, OUT_OF_MEMORY)
        comm.Bcast([array, 1, rows], 0)
        assert (array.get()[:1000] == pattern(MIB, 0)[:1000]).all()
        comm.Bcast(array, 0)
        comm.Allreduce(MPI.IN_PLACE, array)
        assert (array.get() == 2 * pattern(MIB, 0)).all()
        fail(name, 0)


@on_gpus(1, paths=["default"], needs=["stand_in"])
def test_errors_before_a_copy_are_the_callers(MPI, comm):
    from gpu import arrays
    from gpu.arrays import Array, InterfaceArray, fail

    received = np.zeros(3)
    for array in Array(np.ones(3)), InterfaceArray(np.ones(3)):
        if isinstance(array, Array):
            fail("cuMemAllocHost", arrays.OUT_OF_MEMORY, after=2)
            with fails_with(MPI.ERR_NO_MEM, "cuMemAllocHost gave CUDA_ERROR_OUT_OF_MEMORY"):
                comm.Send(array, 0)
            fail("cuMemAllocHost", 0)
        fail("cuStreamSynchronize", arrays.ECC_ERROR)
        with fails_with(MPI.ERR_BUFFER, "CUDA_ERROR_ECC_UNCORRECTABLE"):
            comm.Send(array, 0)
        fail("cuStreamSynchronize", 0)
        comm.Sendrecv(array, 0, 0, received)
        assert (received == 1).all() and arrays.libcuda.stand_in_context_depth() == 1


@on_gpus(1, paths=["default"], needs=["stand_in"])
def test_addresses_after_cuda_has_shut_down_or_failed(MPI, comm):
    from gpu.arrays import DEINITIALIZED, ECC_ERROR, Array, fail

    array, host = Array(np.ones(3)), np.ones(3)
    for result, words in (DEINITIALIZED, "CUDA has shut down"), (ECC_ERROR, "CUDA_ERROR_ECC"):
        fail("cuPointerGetAttributes", result)
        assert MPI.buffer.fromaddress(host.ctypes.data, 24).tobytes() == host.tobytes()
        with fails_with(MPI.ERR_BUFFER, words):
            MPI.buffer.fromaddress(array.address, 24)


@on_gpus(1, paths=["default"])
def test_a_context_that_is_reset(MPI, comm):
    from gpu.arrays import Array, call, use_device

    for turn in range(2):
        received = np.zeros(3)
        comm.Sendrecv(Array(np.full(3, turn + 1.0)), 0, 0, received)
        assert (received == turn + 1).all()
        call("cuDevicePrimaryCtxReset_v2", 0)
        use_device(0)


@on_gpus(1, paths=["default"])
def test_amds_arrays_are_refused(MPI, comm):
    class Tensor:
        __dlpack__ = None

        def __dlpack_device__(self):
            return 10, 0

    with fails_with(MPI.ERR_BUFFER, "on an AMD GPU; copy it to the host"):
        comm.Send(Tensor(), 0)


@on_gpus(2, paths=["fast"])
def test_a_job_with_no_gpu_arrays_leaves_the_driver_alone(MPI, comm):
    data = np.ones(100_000)
    comm.Allreduce(MPI.IN_PLACE, [MPI.buffer.fromaddress(data.ctypes.data, data.nbytes), "d"])
    comm.bcast({"data": data})
    with open("/proc/self/maps") as maps:
        assert "libcuda" not in maps.read()
