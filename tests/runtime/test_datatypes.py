"""Derived datatypes, against a plain model of the standard's type maps."""

import pickle
import random
import struct

import numpy as np
from runtime.ranks import EVERY_TRANSPORT, fails_with, on_ranks
from runtime.typemaps import random_model, random_sample


@on_ranks(1)
def test_random_types_agree_with_the_model(MPI, comm):
    for seed in range(1500):
        rng = random.Random(seed)
        model = random_model(MPI, rng, rng.randint(1, 3))
        datatype = pickle.loads(pickle.dumps(model.datatype)) if seed % 2 else model.datatype
        sizes, one = [size for _, size in model.elements], model.bytes(1)
        assert datatype.size == sum(sizes), seed
        assert datatype.Get_extent() == (model.lb, model.extent), seed
        if not sizes:
            continue
        assert (datatype.true_lb, datatype.true_ub) == (one.min(), one.max() + 1), seed

        count = rng.randint(1, 3)
        offsets = model.bytes(count)
        shift = -min(offsets.min(), 0)
        memory = np.frombuffer(rng.randbytes(int(offsets.max() + shift + 1)), np.uint8)
        packed = np.zeros(len(offsets), np.uint8)
        shifted = datatype.Create_hindexed([count], [shift]).Commit()
        comm.Sendrecv([memory, 1, shifted], 0, 0, packed)
        assert (packed == memory[offsets + shift]).all(), seed

        status, elements = MPI.Status(), rng.randint(0, 3 * len(sizes))
        status.Set_elements(datatype, elements)
        assert status.count == sum((sizes * 3)[:elements]), seed
        assert status.Get_elements(datatype) == elements, seed


@on_ranks(2, over=EVERY_TRANSPORT)
def test_random_types_travel(MPI, comm):
    """The sizes reach from one eager packet to many, which then end within an item."""
    for seed in range(45):
        sample = random_sample(MPI, random.Random(seed), [50, 9000, 300_000][seed % 3])
        sent, peer = sample.filled(seed), 1 - comm.rank
        packed, typed = sent[sample.offsets], [sample.count, sample.datatype]
        for source in ([sent, *typed], packed):
            spread, plain = np.zeros_like(sent), np.zeros_like(packed)
            comm.Sendrecv(source, peer, 0, [spread, *typed])
            comm.Sendrecv(source, peer, 0, plain)
            assert (spread == sample.holding(packed)).all(), seed
            assert (plain == packed).all(), seed


@on_ranks(3, over=("shared-memory", "tcp"))
def test_random_types_in_collectives(MPI, comm):
    def exclusive_or(left, right, datatype):
        assert datatype == whole
        np.frombuffer(right, np.uint8)[:] ^= np.frombuffer(left, np.uint8)

    size, rank = comm.size, comm.rank
    for seed in range(24):
        sample = random_sample(MPI, random.Random(seed), [60, 100_000][seed % 2])
        items = sample.datatype.Create_contiguous(sample.count)
        whole = items.Create_resized(0, sample.length).Commit()
        inputs = [sample.filled([seed, each]) for each in range(size)]
        packed = np.array([each[sample.offsets] for each in inputs])
        spread = np.array([sample.holding(each) for each in packed])

        one = inputs[1].copy() if rank == 1 else np.zeros_like(inputs[1])
        comm.Bcast([one, sample.count, sample.datatype], root=1)
        assert (one == (inputs if rank == 1 else spread)[1]).all(), seed

        everyone = np.zeros_like(spread)
        comm.Allgather(packed[rank], [everyone, whole])
        assert (everyone == spread).all(), seed

        everyone[:] = 0
        comm.Gatherv([inputs[rank], whole], [everyone, [1, 1, 1], [2, 1, 0], whole], root=2)
        assert rank != 2 or (everyone == spread[::-1]).all(), seed

        plain = np.zeros_like(packed)
        comm.Ialltoall([np.array(inputs), whole], plain).Wait()
        assert (plain == packed[rank]).all(), seed

        one[:] = 0
        comm.Allreduce([inputs[rank], whole], [one, whole], MPI.Op.Create(exclusive_or))
        assert (one == np.bitwise_xor.reduce(spread)).all(), seed


@on_ranks(1)
def test_a_huge_type_stays_small(MPI, comm):
    side = 100_000
    face = MPI.DOUBLE.Create_subarray([side] * 3, [side, side, 1], [0, 0, 7])
    assert (face.size, face.true_lb, face.extent) == (8 * side**2, 56, 8 * side**3)
    assert len(pickle.dumps(face)) < 1000
    with fails_with(MPI.ERR_ARG, "too large"):
        face.Create_contiguous(side**2)


@on_ranks(1)
def test_types_tell_how_they_were_made(MPI, comm):
    column = MPI.INT.Create_vector(2, 3, 4)
    record = MPI.Datatype.Create_struct([1, 2], [0, 32], [column, MPI.CHAR])
    column.Free()
    assert record.envelope == (0, 0, 5, 2, MPI.COMBINER_STRUCT)
    *numbers, (first, second) = record.Get_contents()
    assert numbers == [[], [], [2, 1, 2, 0, 32]]
    assert first.decode() == (MPI.INT, "VECTOR", {"count": 2, "blocklength": 3, "stride": 4})
    assert second == MPI.CHAR
    first.Free()
    assert (record.size, record.extent, record.typestr) == (26, 36, "V36")

    assert MPI.Datatype.fromcode("f8") == MPI._typedict["d"] == MPI.DOUBLE
    assert MPI.Datatype.Create_f90_real(7, MPI.UNDEFINED).typestr == "f8"
    assert MPI.Datatype.Match_size(MPI.TYPECLASS_INTEGER, 2).typechar == "h"
    assert MPI.Datatype.Get_value_index(MPI.FLOAT, MPI.INT) == MPI.FLOAT_INT

    with fails_with(MPI.ERR_TYPE, "call its Commit"):
        comm.Bcast([bytearray(36), record])
    with fails_with(MPI.ERR_TYPE, "cannot be freed"):
        MPI.INT.Free()
    with fails_with(MPI.ERR_ARG, "2 blocklengths, 1 displacements"):
        MPI.INT.Create_indexed([1, 1], [0])
    with fails_with(MPI.ERR_ARG, "on axis 1, 3 items from 2 on do not fit in 4"):
        MPI.INT.Create_subarray([4, 4], [3, 3], [1, 2])
    with fails_with(MPI.ERR_ARG, "stride must be a whole number"):
        MPI.INT.Create_vector(2, 1, "1")


@on_ranks(1)
def test_pack_and_external32(MPI, comm):
    from mpi4py.util.dtlib import from_numpy_dtype

    rows = [(-2, [1.5, 2.5], 3 + 4j, True, -5), (7, [0.0, -1.0], 1j, False, 2**31 - 1)]
    records = np.array(rows, np.dtype("h, 2d, F, ?, l", align=True))
    datatype = from_numpy_dtype(records.dtype).Commit()
    fields = [(h, *d, z.real, z.imag, flag, long) for h, d, z, flag, long in rows]

    packed, back = bytearray(3 + datatype.Pack_size(2, comm)), np.zeros_like(records)
    assert datatype.Pack(records, packed, 3, comm) == len(packed)
    assert packed[3:] == b"".join(struct.pack("=h2d2f?q", *each) for each in fields)
    assert datatype.Unpack(packed, 3, back, comm) == len(packed)
    assert (back == records).all()
    with fails_with(MPI.ERR_TRUNCATE, "from position 4"):
        datatype.Pack(records, packed, 4, comm)

    portable, back = bytearray(datatype.Pack_external_size("external32", 2)), np.zeros_like(records)
    datatype.Pack_external("external32", records, portable, 0)
    assert portable == b"".join(struct.pack(">h2d2f?i", *each) for each in fields)
    datatype.Unpack_external("external32", portable, 0, back)
    assert (back == records).all()
    with fails_with(MPI.ERR_CONVERSION, "does not fit the 4 bytes of MPI_LONG"):
        MPI.LONG.Pack_external("external32", np.array([2**31]), portable, 0)

    precise, back = np.array([-2.5, 0, np.inf, np.longdouble(1) / 3], "g"), np.zeros(4, "g")
    portable = bytearray(64)
    MPI.LONG_DOUBLE.Pack_external("external32", precise, portable, 0)
    assert portable[:16] == bytes.fromhex("c0004000") + bytes(12)
    MPI.LONG_DOUBLE.Unpack_external("external32", portable, 0, back)
    assert (back == precise).all()


@on_ranks(1)
def test_reduce_local(MPI, comm):
    def subtract(left, right, datatype):
        addresses.append((left.address, right.address))
        right[:] = np.frombuffer(left) - np.frombuffer(right)

    left, right, addresses = np.arange(6.0), np.ones(6), []
    MPI.Op.Create(subtract).Reduce_local(left, right)
    assert right.tolist() == [-1, 0, 1, 2, 3, 4]
    assert addresses == [(left.ctypes.data, right.ctypes.data)]

    every_other = MPI.DOUBLE.Create_resized(0, 16).Commit()
    MPI.SUM.Reduce_local([left, every_other], [right, every_other])
    assert right.tolist() == [-1, 0, 3, 2, 7, 4]

    def bfloat16(*values):
        return (np.array(values, "f4").view("u4") >> 16).astype("u2")

    total = bfloat16(2.25, 1, 3)
    MPI.SUM.Reduce_local([bfloat16(1.5, 256, 256), MPI.BFLOAT16_T], [total, MPI.BFLOAT16_T])
    assert (total == bfloat16(3.75, 256, 260)).all()  # ties round to even
