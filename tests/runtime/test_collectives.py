import itertools
import random

import numpy as np
from runtime.ranks import fails_with, on_ranks

SIZES = (1, 2, 3, 6)
BOTH = ("shared-memory", "tcp")
COUNTS = (0, 3, 70_001)  # the last takes the algorithms for large data


def data(rank, count):
    return np.arange(count) * 7 + rank * 1000


def forms(comm, name):
    """The blocking, nonblocking and persistent form of a collective, as plain calls."""

    def persistent(*args):
        request = getattr(comm, f"{name}_init")(*args)
        request.Start()
        request.Wait()

    yield getattr(comm, name)
    yield lambda *args: getattr(comm, f"I{name.lower()}")(*args).Wait()
    yield persistent


def cases(comm, name):
    return [(call, count) for call in forms(comm, name) for count in COUNTS]


@on_ranks(*SIZES, over=BOTH)
def test_moving_data(MPI, comm):
    rank, size, root = comm.rank, comm.size, comm.size // 2

    def everyones(count):
        return np.concatenate([data(each, count) for each in range(size)])

    for call, count in cases(comm, "Bcast"):
        call(got := data(rank, count), root)
        assert (got == data(root, count)).all()
    for call, count in cases(comm, "Gather"):
        call(data(rank, count), got := np.zeros(size * count, int), root)
        assert (got == (everyones(count) if rank == root else 0)).all()
    for call, count in cases(comm, "Scatter"):
        call(everyones(count) if rank == root else None, got := np.zeros(count, int), root)
        assert (got == data(rank, count)).all()
    for call, count in cases(comm, "Allgather"):
        call(data(rank, count), got := np.zeros((size, count), int))
        assert (got.ravel() == everyones(count)).all()
        got[np.arange(size) != rank] = 0
        call(MPI.IN_PLACE, got)
        assert (got.ravel() == everyones(count)).all()
    for call, count in cases(comm, "Alltoall"):
        sent = data(rank, size * count)
        expected = np.concatenate(
            [np.split(data(of, size * count), size)[rank] for of in range(size)]
        )
        call(sent, got := np.zeros(size * count, int))
        call(MPI.IN_PLACE, sent)
        assert (got == expected).all() and (sent == expected).all()


@on_ranks(*SIZES)
def test_blocks_of_varying_size(MPI, comm):
    rank, size = comm.rank, comm.size
    counts, displacements = list(range(size)), [10 * (size - 1 - each) for each in range(size)]
    expected = np.zeros(10 * size, int)
    for each, start in enumerate(displacements):
        expected[start : start + each] = data(each, each)

    comm.Allgatherv(data(rank, rank), [got := np.zeros(10 * size, int), (counts, displacements)])
    assert (got == expected).all()
    comm.Gatherv(
        data(rank, rank), [got := np.zeros(10 * size, int), counts, displacements, MPI.LONG]
    )
    assert (got == (expected if rank == 0 else 0)).all()
    comm.Scatterv([expected, counts, displacements, MPI.LONG], got := np.zeros(rank, int))
    assert (got == data(rank, rank)).all()

    sent = np.repeat(np.arange(size) + 100 * rank, counts)
    comm.Alltoallv([sent, counts], [got := np.zeros(size * rank, int), rank])
    assert (got == np.repeat(np.arange(size) * 100 + rank, rank)).all()
    offsets, types = [8 * each for each in range(size)], [MPI.LONG] * size
    sent, got = np.arange(size) + 100 * rank, np.zeros(size, int)
    comm.Alltoallw([sent, [1] * size, offsets, types], [got, [1] * size, offsets[::-1], types])
    assert (got[::-1] == np.arange(size) * 100 + rank).all()


@on_ranks(*SIZES, over=BOTH)
def test_reductions(MPI, comm):
    rank, size, root = comm.rank, comm.size, comm.size - 1

    def total(count, ranks=size):
        return sum(data(each, count) for each in range(ranks))

    def both_ways(call, count, *args):
        call(data(rank, count), apart := np.zeros(count, int), *args)
        call(MPI.IN_PLACE, in_place := data(rank, count), *args)
        return np.stack([apart, in_place])

    for call, count in cases(comm, "Allreduce"):
        assert (both_ways(call, count) == total(count)).all()
    for call, count in cases(comm, "Scan"):
        assert (both_ways(call, count) == total(count, rank + 1)).all()
    for call, count in cases(comm, "Exscan"):
        assert (both_ways(call, count) == total(count, rank)).all() or rank == 0
    for call, count in cases(comm, "Reduce"):
        if rank == root:
            assert (both_ways(call, count, MPI.SUM, root) == total(count)).all()
        else:
            call(data(rank, count), None, MPI.SUM, root)
            call(data(rank, count), None, MPI.SUM, root)
    for call, count in cases(comm, "Reduce_scatter_block"):
        call(data(rank, size * count), got := np.zeros(count, int))
        call(MPI.IN_PLACE, in_place := data(rank, size * count))
        expected = np.split(total(size * count), size)[rank]
        assert (got == expected).all() and (in_place[:count] == expected).all()
    start, whole = sum(range(rank)), sum(range(size))
    comm.Reduce_scatter(data(rank, whole), got := np.zeros(rank, int))
    assert (got == total(whole)[start : start + rank]).all()


@on_ranks(3)
def test_predefined_operations(MPI, comm):
    arithmetic = {"SUM": np.add, "PROD": np.multiply}
    order = {"MAX": np.maximum, "MIN": np.minimum}
    logic = {"LAND": np.logical_and, "LOR": np.logical_or, "LXOR": np.logical_xor}
    bits = {"BAND": np.bitwise_and, "BOR": np.bitwise_or, "BXOR": np.bitwise_xor}
    families = {
        "bhilqBHILQ": arithmetic | order | logic | bits,
        "fdg": arithmetic | order,
        "FDG": arithmetic,
        "?": logic,
    }
    for codes, operations in families.items():
        for code in codes:
            values = np.random.default_rng(1).integers(-3, 4, (3, 67)).astype(code)
            for name, reference in operations.items():
                comm.Allreduce(values[comm.rank], got := np.zeros(67, code), getattr(MPI, name))
                assert (got == reference.reduce(values).astype(code)).all(), (code, name)

    pair = np.dtype([("value", "d"), ("index", "i")], align=True)
    own = np.array([(comm.rank, comm.rank), (1, comm.rank)], pair)
    for op, expected in ((MPI.MAXLOC, [(2, 2), (1, 0)]), (MPI.MINLOC, [(0, 0), (1, 0)])):
        comm.Allreduce([own, MPI.DOUBLE_INT], [got := np.zeros(2, pair), MPI.DOUBLE_INT], op)
        assert got.tolist() == expected
    assert (MPI.DOUBLE_INT.size, MPI.DOUBLE_INT.extent, MPI.DOUBLE_INT.ub) == (12, 16, 16)


@on_ranks(2, 5, 7)
def test_an_operation_that_does_not_commute_keeps_rank_order(MPI, comm):
    def append_digits(left, right, datatype):
        left, right = np.frombuffer(left, int), np.frombuffer(right, int)
        right[:] = [int(f"{a}{b}") for a, b in zip(left, right, strict=True)]

    op, rank, size = MPI.Op.Create(append_digits), comm.rank, comm.size
    own, got, digits = np.full(size, rank + 1), np.zeros(size, int), "1234567"[:size]
    comm.Iallreduce(own, got, op).Wait()
    assert got[0] == int(digits)
    comm.Scan(own, got, op)
    assert got[0] == int(digits[: rank + 1])
    comm.Exscan(own, got, op)
    assert rank == 0 or got[0] == int(digits[:rank])
    comm.Reduce(own, got, op, 1)
    assert rank != 1 or got[0] == int(digits)
    comm.Reduce_scatter_block(own, got[:1], op)
    assert got[0] == int(digits)
    op.Free()
    assert op == MPI.OP_NULL


@on_ranks(5)
def test_floating_point_sums_have_the_same_bits_on_every_rank(MPI, comm):
    for count in (5, 100_000):
        own = np.random.default_rng(comm.rank).normal(size=count) * 10.0**comm.rank
        results = set()
        for _ in range(3):
            comm.Allreduce(own, got := np.zeros(count))
            results.update(comm.allgather(got.tobytes()))
        assert len(results) == 1


@on_ranks(1, 3, 10)
def test_objects(MPI, comm):
    rank, size, root = comm.rank, comm.size, comm.size - 1
    everyone = list(range(size))
    assert (comm.bcast(data(rank, 50_000), root) == data(root, 50_000)).all()
    assert comm.gather(rank, root) == (everyone if rank == root else None)
    assert comm.scatter(everyone if rank == root else None, root) == rank
    assert comm.allgather({"rank": rank}) == [{"rank": each} for each in everyone]
    assert comm.alltoall([(rank, to) for to in everyone]) == [(of, rank) for of in everyone]
    assert comm.reduce([rank], root=root) == (everyone if rank == root else None)
    assert comm.allreduce([rank]) == everyone
    assert comm.allreduce((-rank, rank), MPI.MINLOC) == (-root, root)
    assert comm.scan([rank]) == everyone[: rank + 1]
    assert comm.exscan([rank]) == (everyone[:rank] or None)


@on_ranks(2)
def test_bad_arguments(MPI, comm):
    two = np.zeros(2)
    for error_class, call in [
        (MPI.ERR_ROOT, lambda: comm.Bcast(two, 2)),
        (MPI.ERR_ROOT, lambda: comm.gather(1, -1)),
        (MPI.ERR_OP, lambda: comm.Allreduce(two, two.copy(), MPI.BAND)),
        (MPI.ERR_OP, lambda: comm.Allreduce(two, two.copy(), MPI.OP_NULL)),
        (MPI.ERR_OP, lambda: MPI.SUM.Free()),
        (MPI.ERR_COUNT, lambda: comm.Allreduce(two, np.zeros(3))),
        (MPI.ERR_TYPE, lambda: comm.Allreduce(two, np.zeros(2, int))),
        (MPI.ERR_COUNT, lambda: comm.Alltoall(np.zeros(3), np.zeros(3))),
        (MPI.ERR_COUNT, lambda: comm.Allgatherv(two, [np.zeros(3), [2, 2]])),
        (MPI.ERR_COUNT, lambda: comm.Allgatherv(two, [np.zeros(4), [2]])),
        (MPI.ERR_TRUNCATE, lambda: comm.Allgather(two, np.zeros(2))),
        (MPI.ERR_BUFFER, lambda: comm.Bcast(MPI.IN_PLACE)),
    ]:
        with fails_with(error_class):
            call()
    if comm.rank == 0:
        comm.Bcast(two)
        with fails_with(MPI.ERR_TRUNCATE, "counts differ"):
            comm.Reduce(MPI.IN_PLACE, two)
    else:
        with fails_with(MPI.ERR_TRUNCATE, "counts differ"):
            comm.Bcast(two[:1])
        comm.Reduce(two[:1], None)


@on_ranks(2)
def test_a_repeated_call_heeds_each_change_in_its_arguments(MPI, comm):
    for _ in range(3):
        for op, code, count, expected in [
            (MPI.SUM, "d", 2, 3),
            (MPI.MAX, "d", 2, 2),
            (MPI.SUM, "l", 2, 3),
            (MPI.SUM, "d", 3, 3),
        ]:
            apart, marked, aliased = (np.full(count, comm.rank + 1, code) for _ in range(3))
            comm.Allreduce(apart.copy(), apart, op)
            comm.Allreduce(MPI.IN_PLACE, marked, op)
            comm.Allreduce(aliased, aliased, op)
            assert (np.stack([apart, marked, aliased]) == expected).all()
        for root in range(2):
            comm.Bcast(got := bytearray([comm.rank]), root)
            assert got[0] == root
        with fails_with(MPI.ERR_BUFFER):
            comm.Bcast(b"x", 1 - comm.rank)


@on_ranks(2, 3)
def test_the_output_may_be_a_slice_of_the_input_or_the_reverse(MPI, comm):
    rank, size = comm.rank, comm.size

    def blocks(owner, count):
        return data(owner, size * count).reshape(size, count)

    for place in 0, rank:
        for name in "Reduce_scatter_block", "Reduce_scatter":
            for call, count in cases(comm, name):
                call(got := blocks(rank, count), got[place])
                assert (got[place] == sum(blocks(of, count)[rank] for of in range(size))).all()
        for call, count in cases(comm, "Scatter") + cases(comm, "Scatterv"):
            call(got := blocks(rank, count), got[place], 1)
            assert (got[place] == blocks(1, count)[rank]).all()
        for name in "Gather", "Allgather", "Allgatherv":
            for call, count in cases(comm, name):
                (got := blocks(rank, count))[place] = data(rank, count)
                call(got[place], got, *[1] * (name == "Gather"))
                expected = [data(of, count) for of in range(size)]
                assert (got == expected).all() or (name == "Gather" and rank != 1)
    for call, count in cases(comm, "Alltoall") + cases(comm, "Alltoallv"):
        got = np.vstack([blocks(rank, count), data(0, count)])
        call(got[:-1], got[1:])
        assert (got[1:] == [blocks(of, count)[rank] for of in range(size)]).all()


@on_ranks(1, 2, 3)
def test_any_overlap_gives_what_separate_buffers_do(MPI, comm):
    ring = comm.Create_cart([comm.size], periods=[True])
    spaced = MPI.LONG.Create_resized(0, 16).Commit()
    backwards = MPI.LONG.Create_resized(0, -8).Commit()
    names = """
        Reduce Allreduce Scan Exscan Reduce_scatter_block Scatter Scatterv Gather Gatherv
        Allgather Allgatherv Alltoall Alltoallv
        Neighbor_allgather Neighbor_allgatherv Neighbor_alltoall Neighbor_alltoallv
    """
    chance = random.Random(1)
    for name, count in itertools.product(names.split(), (2, 500, 9_001, 9_001)):
        for call in forms(ring, name):
            kind = chance.choice([MPI.LONG, MPI.LONG, spaced, backwards])
            middle, shift = 9 * count, chance.choice([-count, -2, -1, 0, 1, 2, count])
            before = data(comm.rank, 2 * middle)
            together, apart = before.copy(), before.copy()
            for source, target in (before, apart), (together, together):
                call([source[middle:], count, kind], [target[middle + shift :], count, kind])
            assert (together == apart).all(), (name, count, kind.extent, shift)


@on_ranks(1)
def test_parts_of_one_grid_as_input_and_output(MPI, comm):
    """An Alltoallw of one rank copies a long block in pieces, so it would read what it wrote."""
    shape, chance = (24, 25, 26), random.Random(2)

    def part(sizes):
        starts = [chance.randint(0, whole - size) for whole, size in zip(shape, sizes, strict=True)]
        return MPI.LONG.Create_subarray(shape, sizes, starts).Commit()

    before = data(0, 24 * 25 * 26)
    for _ in range(1000):
        sizes = [chance.randint(8, whole) for whole in shape]
        sent, received, together, apart = [part(sizes)], [part(sizes)], before.copy(), before.copy()
        comm.Alltoallw([before, sent], [apart, received])
        comm.Alltoallw([together, sent], [together, received])
        assert (together == apart).all(), sizes


@on_ranks(2)
def test_overlap_in_long_persistent_and_local_reductions(MPI, comm):
    count = 1_200_000  # several segments
    got = data(comm.rank, count + 1)
    request = comm.Allreduce_init(got[:-1], got[1:])
    for step in 1, 2:
        got[:] = step * data(comm.rank, count + 1)
        request.Start()
        request.Wait()
        assert (got[1:] == step * (data(0, count) + data(1, count))).all()
    got = data(comm.rank, 2 * count)
    comm.Reduce_scatter(got, got[5 : count + 5], [count, count])
    expected = (data(0, 2 * count) + data(1, 2 * count)).reshape(2, count)[comm.rank]
    assert (got[5 : count + 5] == expected).all()
    got = data(0, 100)
    MPI.SUM.Reduce_local(got[:-1], got[1:])
    assert (got[1:] == data(0, 100)[:-1] + data(0, 100)[1:]).all()


@on_ranks(3)
def test_new_counts_need_no_new_plan(MPI, comm):
    from rte.mpi.coll import plan_cache

    def step(count):
        counts = [count + rank for rank in range(comm.size)]
        own, everyones = np.full(counts[comm.rank], comm.rank), np.empty(sum(counts), int)
        comm.Allgatherv(own, [everyones, counts])
        assert everyones.tolist() == np.repeat(range(comm.size), counts).tolist()
        back = np.empty(len(own) * comm.size, int)
        comm.Ialltoallv([everyones, np.array(counts, "i4")], [back, len(own)]).Wait()
        assert (back == comm.rank).all()
        comm.Dup().Allreduce(MPI.IN_PLACE, everyones)
        assert everyones.sum() == comm.size * np.dot(range(comm.size), counts)
        comm.Create_cart([comm.size], True).Neighbor_allgather(own[:0], None)

    step(0)
    before = plan_cache.usage()
    for count in range(1, 50):
        step(count)
    assert plan_cache.usage() == before


@on_ranks(1)
def test_the_cache_is_bounded_and_spares_a_plan_that_is_in_use(MPI, comm):
    from rte.mpi.coll import plan_cache

    def swap(degree):
        graph = comm.Create_dist_graph_adjacent([0] * degree, [0] * degree)
        sent, received = np.arange(degree), np.empty(degree, int)
        return graph.Neighbor_alltoall_init(sent, received), sent, received

    request, sent, received = swap(100)
    for more in range(20):
        swap(2000 + more)
    assert 3 << 20 < plan_cache.usage()[1] <= 4 << 20
    request.Start()
    request.Wait()
    assert (received == sent).all()


@on_ranks(3)
def test_a_long_reduction_of_strided_items_goes_in_segments(MPI, comm):
    count, every_other = 150_001, MPI.LONG.Create_vector(3, 1, 2).Create_resized(0, 48).Commit()
    own = np.arange(6 * count) + comm.rank
    result = np.full_like(own, -1)
    comm.Allreduce([own, every_other], [result, every_other])
    assert (result[::2] == 3 * np.arange(0, 6 * count, 2) + 3).all() and (result[1::2] == -1).all()

    counts = [200_000, 0, 70_001]
    data = np.arange(sum(counts)) + comm.rank
    comm.Reduce_scatter(MPI.IN_PLACE, data, counts)
    start = sum(counts[: comm.rank])
    assert (data[: counts[comm.rank]] == 3 * np.arange(start, start + counts[comm.rank]) + 3).all()
