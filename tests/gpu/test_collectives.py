"""Collectives and reductions on device memory, held to their results on the host."""

import itertools
import subprocess

import numpy as np
from gpu.jobs import on_gpus, toolkit


def cases(MPI, comm, length):
    """Each is a name, the blocks in and out, and a function from two buffers to the arguments."""
    size, counts = comm.size, [length] * comm.size
    places = [8 * length * rank for rank in range(size)]

    def typed(buffer):
        return [buffer, counts, places, [MPI.DOUBLE] * size]

    yield "Bcast", 1, 1, lambda _, out: (out, size - 1)
    yield "Gather", 1, size, lambda into, out: (into, out, 1)
    yield "Gatherv", 1, size, lambda into, out: (into, [out, counts], 1)
    yield "Scatter", size, 1, lambda into, out: (into, out, 1)
    yield "Scatterv", size, 1, lambda into, out: ([into, counts], out, 1)
    yield "Allgather", 1, size, lambda into, out: (into, out)
    yield "Allgatherv", 1, size, lambda _, out: (MPI.IN_PLACE, [out, counts])
    yield "Alltoall", size, size, lambda into, out: (into, out)
    yield "Alltoallv", size, size, lambda _, out: (MPI.IN_PLACE, [out, counts])
    yield "Alltoallw", size, size, lambda into, out: (typed(into), typed(out))
    yield "Reduce", 1, 1, lambda into, out: (into, out, MPI.SUM, 1)
    yield "Allreduce", 1, 1, lambda into, out: (into, out)
    yield "Allreduce", 1, 1, lambda _, out: (MPI.IN_PLACE, out, MPI.MAX)
    yield "Reduce_scatter", size, 1, lambda into, out: (into, out, counts)
    yield "Reduce_scatter_block", 1, size, lambda _, out: (MPI.IN_PLACE, out)
    yield "Scan", 1, 1, lambda into, out: (into, out)
    yield "Exscan", 1, 1, lambda into, out: (into, out)
    yield "Neighbor_allgather", 1, 2, lambda into, out: (into, out)
    yield "Neighbor_alltoall", 2, 2, lambda into, out: (into, out)


def compare_with_host(MPI, comm, length):
    from gpu.arrays import Memory, anywhere, pattern, use_device, values_of

    use_device(comm.rank)
    ring = comm.Create_cart([comm.size], [True])
    for turn, (name, blocks_in, blocks_out, arguments) in enumerate(cases(MPI, comm, length)):
        source = pattern(blocks_in * length, comm.rank, "f8")
        start = pattern(blocks_out * length, 10 + comm.rank, "f8")
        expected = start.copy()
        getattr(ring, name)(*arguments(source, expected))
        for form in range(3):
            is_mixed = (turn + form) % 2
            into = anywhere(source, comm.rank + turn if is_mixed else 1)
            out = anywhere(start * (form < 2), comm.rank + form if is_mixed else 2)
            if form == 0:
                getattr(ring, name)(*arguments(into, out))
            elif form == 1:
                getattr(ring, "I" + name.lower())(*arguments(into, out)).Wait()
            else:
                request = getattr(ring, name + "_init")(*arguments(into, out))
                if isinstance(out, Memory):
                    out.settled()
                    out.set(start)
                else:
                    out[:] = start
                request.Start()
                request.Wait()
            is_ignored = name in ("Gather", "Gatherv", "Reduce") and comm.rank != 1
            is_ignored |= name == "Exscan" and comm.rank == 0
            valid = slice(length if name == "Reduce_scatter_block" else None)
            assert is_ignored or (values_of(out)[valid] == expected[valid]).all(), (name, form)


@on_gpus(3, paths=["default"], over=("shared-memory", "tcp"))
def test_every_collective_in_each_form(MPI, comm):
    compare_with_host(MPI, comm, 5)


@on_gpus(3)
def test_every_large_collective_in_each_form(MPI, comm):
    compare_with_host(MPI, comm, 40_001)


@on_gpus(2, paths=["default"])
def test_a_repeated_call_may_change_its_kind_of_memory(MPI, comm):
    from gpu.arrays import anywhere, values_of

    for turn in range(9):
        total = anywhere(np.zeros(3), turn)
        comm.Allreduce(anywhere(np.full(3, turn + 0.0), turn // 3), total)
        assert (values_of(total) == 2 * turn).all()


def as_bfloat(array):
    array.is_bfloat = True
    return array


@on_gpus(2, 3)
def test_every_rank_gets_the_same_bits_as_on_the_host(MPI, comm):
    from gpu.arrays import Array, anywhere, values_of

    for length, code in itertools.product([7, 400_001], ["f2", "f4", "bfloat"]):
        values = np.random.default_rng(comm.rank).normal(size=length).astype("f4")
        values = (values.view("u4") >> 16).astype("u2") if code == "bfloat" else values.astype(code)
        datatype = MPI.BFLOAT16_T if code == "bfloat" else MPI.Datatype.fromcode(code)
        expected = values.copy()
        comm.Allreduce(MPI.IN_PLACE, [expected, datatype])
        mixed, on_device = anywhere(values, comm.rank), Array(values)
        comm.Allreduce(MPI.IN_PLACE, [mixed, datatype])
        comm.Iallreduce(
            MPI.IN_PLACE, as_bfloat(on_device) if code == "bfloat" else on_device
        ).Wait()
        assert values_of(mixed).tobytes() == on_device.get().tobytes() == expected.tobytes()


@on_gpus(2)
def test_operations_that_only_the_host_has(MPI, comm):
    from gpu.arrays import Array

    def subtract(left, right, _):
        np.frombuffer(right)[:] = np.frombuffer(left) - np.frombuffer(right)

    op = MPI.Op.Create(subtract)
    for length in 3, 150_000:
        array = Array(np.full(length, 5.0 - 4 * comm.rank))
        comm.Allreduce(MPI.IN_PLACE, array, op)
        op.Reduce_local(Array(np.full(length, 10.0)), array)
        assert (array.get() == 6).all()

        array = Array(np.full(length, 1j * (2 + comm.rank)))
        comm.Allreduce(MPI.IN_PLACE, array, MPI.PROD)
        assert (array.get() == -6).all()

        pairs = np.zeros(length, np.dtype([("value", "f8"), ("index", "i4")], align=True))
        pairs["value"], pairs["index"] = (np.arange(length) + comm.rank) % 2, comm.rank
        array = Array(pairs.view("u1"))
        comm.Allreduce(MPI.IN_PLACE, [array, MPI.DOUBLE_INT], MPI.MAXLOC)
        assert (array.get().view(pairs.dtype)["index"] == 1 - np.arange(length) % 2).all()


KERNELS = {
    "SUM PROD MAX MIN": "i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 bfloat",
    "LAND LOR LXOR BAND BOR BXOR": "i1 i2 i4 i8 u1 u2 u4 u8",
    "LAND LOR LXOR": "b1",
    "SUM": "c8 c16",
}


def check_kernels(MPI):
    """Random bits make infinities, NaNs and subnormal numbers too."""
    from gpu import arrays

    random = np.random.default_rng(0)
    first, second = random.integers(0, 256, (2, 256 * 1024 + 272), "u1")
    first[random.integers(0, 2, len(first) // 16).repeat(16) == 0] = 0
    first[:4096] = second[:4096] ^ (np.arange(4096) % 2 == 0)  # close enough to round
    second[-4096:] = 0
    left, right, count = arrays.Array(first), arrays.Array(second), 0
    for operations, codes in KERNELS.items():
        for name, code in itertools.product(operations.split(), codes.split()):
            datatype = MPI.BFLOAT16_T if code == "bfloat" else MPI.Datatype.fromcode(code)
            datatype = MPI.C_BOOL if code == "b1" else datatype
            op, expected = getattr(MPI, name), second.copy()
            op.Reduce_local([first, datatype], [expected, datatype])
            op.Reduce_local([left, datatype], [right, datatype])
            assert (
                without_payloads(right.get(), code) == without_payloads(expected, code)
            ).all(), (
                name,
                code,
            )
            right.set(second)
            count += 1
    assert not arrays.IS_STAND_IN or arrays.calls("cuLaunchKernel") == count


def without_payloads(data, code):
    if code == "bfloat":
        data, code = data.view("u2").astype("u4") << 16, "f4"
    code = {"c8": "f4", "c16": "f8"}.get(code, code)
    if code[0] != "f":
        return data
    return np.where(np.isnan(data.view(code)), 1, data.view(f"u{code[1]}"))


def test_each_kernel_agrees_with_the_hosts_and_assembles(mpirun, driver, tmp_path):
    program = """
        import numpy as np
        from gpu.arrays import Array
        from gpu.test_collectives import check_kernels
        from rte import MPI

        check_kernels(MPI)
        for code in "u1", "u2", "u4", "u8":
            values, packed = np.arange(60, dtype=code), Array(np.zeros(20, code))
            thirds = MPI.Datatype.fromcode(code).Create_vector(20, 1, 3).Commit()
            MPI.COMM_SELF.Alltoall([Array(values), 1, thirds], packed)
            assert (packed.get() == values[::3]).all()
        print(MPI.COMM_WORLD.size)
    """
    flags = "-np", 1, "--mca", "cuda_kernels", 1
    assert mpirun.check(*flags, program=program, env={"STAND_IN_PTX": tmp_path}).stdout == "1\n"
    if not driver:
        return  # the real one has compiled them
    modules = [path.read_text().partition(".visible") for path in tmp_path.glob("*.ptx")]
    assert len(modules) > 80
    bodies = (body.replace("rte_kernel", f"kernel{i}") for i, (*_, body) in enumerate(modules))
    (tmp_path / "all.ptx").write_text(".visible".join([modules[0][0], *bodies]))
    command = [toolkit("bin/ptxas"), "-O0", "--warning-as-error", "-arch=sm_80", "all.ptx"]
    subprocess.run(command, cwd=tmp_path, check=True)
