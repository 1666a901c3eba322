"""Reductions of objects group their operands as mpi4py does, so that floats get the same bits."""

import numpy as np
from runtime import ranks
from runtime.ranks import on_ranks

# Prints every grouping for each size up to the job's, and for each root.
GROUPINGS = """
    from mpi4py import MPI

    def group(left, right):
        return f"({left} {right})"

    world, found = MPI.COMM_WORLD, []
    own = world.rank
    for size in range(1, world.size + 1):
        comm = world.Split(own < size)
        if own < size:
            found += [comm.allreduce(own, group), comm.scan(own, group), comm.exscan(own, group)]
            found += [comm.reduce(own, group, root) for root in {0, size // 2, size - 1}]
        if size < world.size:
            inter = comm.Create_intercomm(0, world, size if own < size else 0)
            root = size - 1 if own >= size else MPI.ROOT if own == size - 1 else MPI.PROC_NULL
            found += [inter.allreduce(own, group), inter.reduce(own, group, root)]
    for line in world.gather(found) or ():
        print(line)
"""


def test_groupings_are_those_of_mpi4py(mpirun):
    from testbed.peers import PEERS  # not in the ranks, which import this file

    python = PEERS["Open MPI 5"].python(mpirun.directory)
    system = "--mpi", "system", "-x", "OMPI_MCA_mpi_yield_when_idle=1"
    for size, fast_reduce in [(11, "yes"), (5, "no")]:
        flags = "-np", size, "--oversubscribe", "-x", f"MPI4PY_RC_FAST_REDUCE={fast_reduce}"
        theirs = mpirun.check(*flags, *system, *python, program=GROUPINGS)
        assert len(theirs.lines) == size
        assert mpirun.check(*flags, program=GROUPINGS).stdout == theirs.stdout


def group_in_pairs(MPI, comm):
    def group(left, right):
        return f"({left} {right})"

    assert comm.allreduce(comm.rank, group) == "(((0 1) (2 3)) ((4 5) 6))"
    scanned = comm.allgather((comm.scan(comm.rank, group), comm.exscan(comm.rank, group)))
    assert scanned[6] == ("(((0 1) (2 3)) ((4 5) 6))", "(((0 1) (2 3)) (4 5))")
    assert comm.allreduce([1e16, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0][comm.rank]) == 1e16 + 2


@on_ranks(7)
def test_grouping_on_one_host(MPI, comm):
    group_in_pairs(MPI, comm)


def test_grouping_across_hosts(cluster):
    ranks.run_across_hosts(cluster, 7, __file__, "group_in_pairs")


@on_ranks(6)
def test_an_operation_may_change_its_operands(MPI, comm):
    def add(left, right):
        left += right
        right[:] = -1
        return left

    for length in (1, 20_000):  # a large array lies in its message's memory
        own = np.full(length, 1 << comm.rank)
        assert (comm.scan(own, add) == (2 << comm.rank) - 1).all()
        before = comm.exscan(own, add)
        assert (before == (1 << comm.rank) - 1).all() if comm.rank else before is None
        assert (comm.allreduce(own, add) == 63).all()
        assert (own == 1 << comm.rank).all()


# Prints a checksum of the first items of sums and scans, which are the same for each length.
SUMS = """
    import zlib
    import numpy as np
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    values = np.resize(np.random.default_rng(comm.rank).normal(size=12) * 10.0**comm.rank, 700_000)
    for length in 12, 1200, 12_000, 600_000:
        own, found = values[:length], np.zeros((4, length))
        comm.Allreduce(own, found[0])
        comm.Reduce(own, found[1], root=comm.size - 2)
        comm.Bcast(found[1], comm.size - 2)
        comm.Reduce_scatter_block(np.tile(own, comm.size), found[2])
        comm.Scan(own, found[3])
        periods = found.reshape(4, -1, 12)
        assert (periods == periods[:, :1]).all() and (periods[:3] == periods[0]).all()
        checksums = comm.gather(zlib.crc32(periods[:, 0].copy()))
        if checksums:
            print(comm.size, *checksums)
"""


def test_buffers_get_the_same_bits_for_any_length_and_placement(mpirun):
    def checksums(*flags):
        return mpirun.check("-np", 6, "--oversubscribe", *flags, program=SUMS).lines

    on_one_host = checksums()
    assert on_one_host == [on_one_host[0]] * 4 and on_one_host[0].startswith("6 ")
    local = "--mca", "plm", "local"
    assert checksums(*local, "--host", "a:2,b:2,c:2") == on_one_host
    by_node = *local, "--host", "a:3,b:3", "--map-by", "node"
    assert checksums(*by_node, "--mca", "coll_fixed_order", 1) == on_one_host
