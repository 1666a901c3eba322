"""Point-to-point calls and datatypes on device memory, with no synchronise by the caller."""

import ctypes
import itertools
import random
import signal
import time

import numpy as np
from gpu.jobs import on_gpus
from runtime.ranks import fails_with

SIZES = 0, 8, 40_000, 65_537, 1_000_001  # up to three chunks of the pipeline


@on_gpus(2, over=("shared-memory", "tcp", "ofi"))
def test_every_size_between_every_two_kinds(MPI, comm):
    from gpu.arrays import anywhere, pattern, use_device, values_of

    use_device(comm.rank)
    for size, (ours, theirs) in itertools.product(SIZES, [(0, 1), (1, 0), (1, 2)]):
        for other in 1 - comm.rank, comm.rank:
            sent = anywhere(pattern(size, comm.rank), ours)
            received = anywhere(np.full(size + 3, 255, "u1"), theirs)
            comm.Sendrecv(sent, other, 0, received, other)
            assert values_of(received).tobytes() == pattern(size, other).tobytes() + b"\xff" * 3


@on_gpus(2)
def test_every_allocator(MPI, comm):
    from gpu.arrays import Array, InterfaceArray, pattern

    for kind, allocator in itertools.product(
        [Array, InterfaceArray], ["pool", "managed", "pinned"]
    ):
        array = kind(pattern(300_000, comm.rank), allocator)
        comm.Bcast(array, 0)
        assert (array.get() == pattern(300_000, 0)).all()


@on_gpus(2, paths=["default"], over=("shared-memory", "tcp"))
def test_more_transfers_than_pipelines_and_some_unexpected(MPI, comm):
    from gpu.arrays import Array, pattern

    sizes, other = [50_000, 600_000] * 12, 1 - comm.rank
    sent = [Array(pattern(size, tag)) for tag, size in enumerate(sizes)]
    received = [Array(np.zeros(size, "u1")) for size in sizes]
    requests = [comm.Isend(array, other, tag) for tag, array in enumerate(sent)]
    comm.Barrier()
    requests += [comm.Irecv(received[tag], other, tag) for tag in reversed(range(len(sizes)))]
    MPI.Request.Waitall(requests)
    for tag, array in enumerate(received):
        assert (array.get() == pattern(sizes[tag], tag)).all()


@on_gpus(2)
def test_other_modes(MPI, comm):
    from gpu.arrays import Array, pattern

    other, size = 1 - comm.rank, 200_000
    MPI.Attach_buffer(bytearray(2 * size))
    for send in comm.Ibsend, comm.Issend:
        request, received = send(Array(pattern(size, comm.rank)), other), Array(pattern(size, 9))
        comm.Mprobe().Recv(received)
        request.Wait()
        assert (received.get() == pattern(size, other)).all()
    comm.Sendrecv_replace(received, other)
    assert (received.get() == pattern(size, comm.rank)).all()

    request, short = comm.Isend(received, other), Array(np.zeros(100_000, "u1"))
    with fails_with(MPI.ERR_TRUNCATE):
        comm.Recv(short)
    request.Wait()
    assert (short.get() == pattern(size, other)[:100_000]).all()


@on_gpus(2, paths=["default"])
def test_each_start_waits_again(MPI, comm):
    from gpu.arrays import Array, InterfaceArray

    other = 1 - comm.rank
    for kind in Array, InterfaceArray:
        sent, received = kind(np.zeros(50_000)), kind(np.zeros(50_000))
        whole = [comm.Send_init(sent, other), comm.Recv_init(received, other)]
        in_parts = [comm.Psend_init(sent, 2, other), comm.Precv_init(received, 2, other, 0)]
        for turn in 1, 2:
            sent.set(turn)
            received.set(-1)
            MPI.Prequest.Startall(whole)
            MPI.Request.Waitall(whole)
            assert (received.settled() == turn).all()

            received.set(-1)
            MPI.Prequest.Startall(in_parts)
            sent.set(10 * turn)
            in_parts[0].Pready_range(0, 1)
            MPI.Request.Waitall(in_parts)
            assert (received.settled() == 10 * turn).all()


@on_gpus(1, paths=["default"])
def test_a_call_waits_for_its_own_stream_and_no_other(MPI, comm):
    from gpu import arrays
    from gpu.arrays import DEFAULT_STREAM, Array, InterfaceArray, call, libc

    received = np.zeros(9)
    comm.Sendrecv(InterfaceArray(np.full(9, 7.0), stream=DEFAULT_STREAM), 0, 0, received)
    assert (received == 7).all()

    sent = [Array(np.ones(9)), InterfaceArray(np.ones(9))]
    sent[1].settled(), sent[0].settled()  # a real driver runs host functions one at a time
    gate = ctypes.create_string_buffer(64)
    libc.sem_init(gate, 0, 0)
    call("cuLaunchHostFunc", DEFAULT_STREAM, libc.sem_wait, gate)
    for array in sent:
        comm.Sendrecv(array, 0, 0, received)
    assert arrays.libcuda.cuStreamQuery(ctypes.c_void_p(DEFAULT_STREAM)) == arrays.NOT_READY
    libc.sem_post(gate)
    call("cuStreamSynchronize", DEFAULT_STREAM)


@on_gpus(1)
def test_the_programs_context_is_left_as_it_was(MPI, comm):
    from gpu.arrays import Array, call, make, pattern, use_device

    first = Array(pattern(600_000))
    use_device(1)
    second = Array(pattern(600_000, 1))
    for context in first.context, None:
        call("cuCtxSetCurrent", context)
        comm.Sendrecv(first, 0, 0, second)
        MPI.SUM.Reduce_local(first, second)
        assert make("cuCtxGetCurrent") == context
        assert (second.get() == 2 * pattern(600_000)).all()


@on_gpus(2, paths=["default"])
def test_bare_addresses(MPI, comm):
    from gpu.arrays import DEFAULT_STREAM, Array, Memory

    other, received = 1 - comm.rank, np.zeros(4)
    bare = Memory(np.arange(4.0) + comm.rank, stream=DEFAULT_STREAM)
    view = MPI.buffer.fromaddress(bare.address, bare.nbytes)
    comm.Sendrecv([view[8:], MPI.DOUBLE], other, 0, received)
    assert received.tolist() == [other + 1, other + 2, other + 3, 0]

    bare.set([5, 6, 7, 8])
    places = [bare.address + 24, bare.address]
    scattered = MPI.DOUBLE.Create_hindexed_block(1, places).Commit()
    comm.Sendrecv([MPI.BOTTOM, 1, scattered], other, 0, received)
    assert received[:2].tolist() == [8, 5]
    mixed = MPI.DOUBLE.Create_hindexed_block(1, [received.ctypes.data, *places]).Commit()
    with fails_with(MPI.ERR_BUFFER, "both on a GPU and elsewhere"):
        comm.Send([MPI.BOTTOM, 1, mixed], other)

    array = Array(np.zeros(4))
    wrapped = MPI.buffer(array)
    array.set(3)
    comm.Sendrecv([wrapped, MPI.DOUBLE], other, 0, received)
    assert (received == 3).all() and MPI.Get_address(array) == array.address
    for touch in memoryview, bytes, MPI.buffer.tobytes, lambda memory: memory[0]:
        try:
            touch(wrapped)
        except BufferError:
            continue
        raise AssertionError("the CPU was let into device memory")


def random_datatype(MPI, choose, depth):
    """Its pieces do not overlap, so it can receive."""
    if not depth:
        return choose.choice([MPI.BYTE, MPI.SHORT, MPI.INT, MPI.DOUBLE])
    inner, length = random_datatype(MPI, choose, depth - 1), choose.randint(1, 3)
    if choose.random() < 0.5:
        stride = choose.choice([1, -1]) * (length + choose.randint(0, 2))
        return inner.Create_vector(choose.randint(1, 6), length, stride)
    places = choose.sample(range(0, 40, 4), choose.randint(1, 5))
    return inner.Create_indexed([choose.randint(1, 4) for _ in places], places)


@on_gpus(2)
def test_datatypes_agree_with_the_hosts(MPI, comm):
    from gpu.arrays import Array, pattern

    choose, other = random.Random(1), 1 - comm.rank
    cases = [(random_datatype(MPI, choose, 1 + turn % 3), 1 + turn % 4) for turn in range(30)]
    cases += [(MPI.DOUBLE.Create_vector(62_000, 1, 2), 1), (MPI.DOUBLE.Create_vector(9, 7, 9), 200)]
    cases += [(MPI.BYTE.Create_indexed([3] * 200, range(0, 1000, 5)), 2)]
    for datatype, count in cases:
        datatype.Commit()
        lower, extent = datatype.Get_true_extent()
        shifted = datatype.Create_hindexed([count], [-lower]).Commit()
        size, results = extent + (count - 1) * datatype.extent, []
        for kind in np.array, Array:
            sent, remote, local = (kind(pattern(size, seed)) for seed in (comm.rank, 7, 8))
            packed, unpacked = kind(np.zeros(shifted.size, "u1")), kind(pattern(size, 9))
            comm.Sendrecv([sent, 1, shifted], other, 0, [remote, 1, shifted], other)
            comm.Sendrecv([sent, 1, shifted], comm.rank, 0, [local, 1, shifted], comm.rank)
            MPI.COMM_SELF.Alltoall([sent, 1, shifted], packed)
            MPI.COMM_SELF.Alltoall(packed, [unpacked, 1, shifted])
            outputs = remote, local, packed, unpacked
            results.append([each if kind is np.array else each.get() for each in outputs])
        assert all(map(np.array_equal, *results))


@on_gpus(1, paths=["default"])
def test_pack_and_unpack(MPI, comm):
    from gpu.arrays import Array

    values = np.arange(10, dtype="i4")
    packed, back = Array(np.zeros(44, "u1")), Array(np.zeros(10, "i4"))
    assert MPI.INT.Pack(Array(values), packed, 4, comm) == 44
    MPI.INT.Unpack(packed, 4, back, comm)
    assert (back.get() == values).all()
    MPI.INT.Pack_external("external32", Array(-values), packed, 0)
    assert (packed.get()[:40].view(">i4") == -values).all()
    MPI.INT.Unpack_external("external32", packed, 0, back)
    assert (back.get() == -values).all()


@on_gpus(2)
def test_an_interrupted_call_lets_go_of_its_array(MPI, comm):
    from gpu.arrays import Array, pattern

    def interrupt(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, interrupt)
    array = Array(pattern(1_000_000, comm.rank))
    every_other = MPI.BYTE.Create_vector(500_000, 1, 2).Commit()
    comm.Bcast([array, 1], 1)
    array.set(pattern(1_000_000, comm.rank))
    if comm.rank == 0:
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            comm.Bcast([array, 1, every_other], 0)
        except TimeoutError:
            array.set(0)
            array.settled()
        comm.send(None, 1)
    else:
        while not comm.iprobe():  # a blocking call would look like a deadlock
            time.sleep(0.01)
        comm.recv()
        comm.Bcast([array, 500_000], 0)
        assert (array.get()[:500_000] == pattern(1_000_000, 0)[::2]).all()
    comm.Barrier()


@on_gpus(2, paths=["default"], options=["--mca", "mpi_check", "1"])
def test_mpi_check_reads_device_memory(MPI, comm):
    from gpu.arrays import Array

    received = Array(np.zeros(9))
    request = comm.Isend(Array(np.ones(9)), 1 - comm.rank)
    comm.Recv(received)
    request.Wait()
    comm.Allreduce(MPI.IN_PLACE, received)
    assert (received.get() == 2).all()
