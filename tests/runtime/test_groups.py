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
