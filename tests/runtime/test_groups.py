import random

from runtime.ranks import fails_with, on_ranks


@on_ranks(5)
def test_group_operations(MPI, comm):
    Group, world = MPI.Group, comm.group
    odd, low = world.Incl([3, 1]), world.Range_incl([(0, 2, 1)])
    assert (odd.size, odd.rank) == (2, {3: 0, 1: 1}.get(comm.rank, MPI.UNDEFINED))
    assert Group.Union(odd, low).Translate_ranks() == [3, 1, 0, 2]
    assert Group.Intersection(low, odd).Translate_ranks() == [1]
    assert Group.Difference(low, odd).Translate_ranks() == [0, 2]
    assert world.Excl([0, 4]).Translate_ranks() == [1, 2, 3]
    assert world.Range_excl([(4, 0, -2)]).Compare(odd) == MPI.SIMILAR
    assert (odd.Compare(odd.Dup()), odd.Compare(low)) == (MPI.IDENT, MPI.UNEQUAL)
    assert world.Translate_ranks([0, 1, MPI.PROC_NULL], odd) == [MPI.UNDEFINED, 1, MPI.PROC_NULL]
    assert world.Incl([]) == MPI.GROUP_EMPTY
    for ranks in ([5], [-1], [1, 1]):
        with fails_with(MPI.ERR_RANK):
            world.Incl(ranks)
    with fails_with(MPI.ERR_ARG):
        world.Range_incl([(0, 3, 0)])
    odd.Free()
    assert odd == MPI.GROUP_NULL
    with fails_with(MPI.ERR_GROUP):
        odd.Get_size()


@on_ranks(9)
def test_random_groups_behave_as_lists_of_ranks(MPI, comm):
    chance, Group = random.Random(7), MPI.Group
    for _ in range(300):
        first, second = (chance.sample(range(9), chance.randrange(10)) for _ in range(2))
        one, other = comm.group.Incl(first), comm.group.Incl(second)
        only_second = [rank for rank in second if rank not in first]
        assert Group.Union(one, other).Translate_ranks() == first + only_second
        assert Group.Difference(other, one).Translate_ranks() == only_second
        assert Group.Intersection(one, other).Translate_ranks() == [r for r in first if r in second]
        places = {rank: place for place, rank in enumerate(second)}
        assert one.Translate_ranks(None, other) == [places.get(r, MPI.UNDEFINED) for r in first]
        assert other.rank == places.get(comm.rank, MPI.UNDEFINED)
        alike = MPI.SIMILAR if set(first) == set(second) else MPI.UNEQUAL
        assert one.Compare(other) == (MPI.IDENT if first == second else alike)


@on_ranks(6, over=["tcp"])
def test_a_rank_keeps_no_object_for_ranks_that_it_never_deals_with(MPI, comm):
    from rte.mpi.binding.core import process

    row = comm.Dup().Create_cart([3, 2]).Sub([False, True])
    assert bool(comm.Create(comm.group.Excl([0]))) == (comm.rank > 0)
    assert row.sendrecv(comm.rank, 1 - row.rank, source=1 - row.rank) == comm.rank ^ 1
    assert set(process._known) <= {comm.rank, comm.rank ^ 1}, process._known


@on_ranks(5)
def test_new_communicators(MPI, comm):
    half = comm.Split(comm.rank % 2 if comm.rank else MPI.UNDEFINED, -comm.rank)
    if comm.rank == 0:
        assert half == MPI.COMM_NULL
    else:
        assert half.allgather(comm.rank) == ([3, 1] if comm.rank % 2 else [4, 2])
    ends = comm.Create(comm.group.Incl([4, 0]))
    assert ends.allgather(comm.rank) == [4, 0] if comm.rank in (0, 4) else not ends

    twin, reverse = comm.Dup(), comm.Split(0, -comm.rank)
    kinds = [comm.Compare(other) for other in (comm, twin, reverse, MPI.COMM_SELF)]
    assert kinds == [MPI.IDENT, MPI.CONGRUENT, MPI.SIMILAR, MPI.UNEQUAL]
    comm.send("world", comm.rank)
    twin.send("twin", comm.rank)
    assert (twin.recv(), comm.recv()) == ("twin", "world")

    stale = MPI.Intracomm(twin)
    twin.Free()
    for call in (twin.Barrier, stale.Barrier, comm.Free):
        with fails_with(MPI.ERR_COMM):
            call()
