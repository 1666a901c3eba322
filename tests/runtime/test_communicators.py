"""Making communicators, intercommunicators and their collectives, attributes and handlers."""

import pickle

import numpy as np
from runtime.ranks import fails_with, on_ranks


def two_sides(MPI, comm):
    """Rank 0 and every third after it face the others."""
    is_left = comm.rank % 3 == 0
    side = comm.Split(is_left)
    inter = side.Create_intercomm(0, comm, 1 if is_left else 0, tag=7)
    others = [rank for rank in range(comm.size) if (rank % 3 == 0) != is_left]
    return inter, is_left, others


@on_ranks(2, 5)
def test_collectives_between_two_groups(MPI, comm):
    inter, is_left, others = two_sides(MPI, comm)
    assert inter.remote_group.Translate_ranks() == others
    root = (MPI.ROOT if inter.rank == 0 else MPI.PROC_NULL) if is_left else 0

    assert inter.allgather(comm.rank) == others
    assert inter.allreduce([comm.rank]) == others
    assert inter.bcast("news", root) == (None if is_left else "news")
    assert inter.gather(comm.rank, root) == (others if root == MPI.ROOT else None)
    assert inter.alltoall([(comm.rank, to) for to in others]) == [(of, comm.rank) for of in others]

    for length in (1, 100_000):
        own, total = np.full(length, comm.rank), np.zeros(length, int)
        inter.Allreduce(own, total)
        assert (total == sum(others)).all()
        total[:] = -1
        inter.Ireduce(own, total, MPI.MAX, root).Wait()
        assert (total == (max(others) if root == MPI.ROOT else -1)).all()
        blocks = np.zeros((len(others), length), int)
        inter.Allgather(own, blocks)
        assert blocks[:, -1].tolist() == others
        inter.Alltoall(blocks * 10 + comm.rank, blocks)
        assert blocks[:, 0].tolist() == [comm.rank * 10 + other for other in others]
        inter.Bcast(own, root)
        assert (own == (comm.rank if is_left else 0)).all()

    whole = np.full(inter.size * inter.remote_size, comm.rank)
    share = np.zeros(inter.remote_size, int)
    inter.Reduce_scatter_block(whole, share)
    assert (share == sum(others)).all()


@on_ranks(5)
def test_communicators_made_from_an_intercommunicator(MPI, comm):
    inter, is_left, others = two_sides(MPI, comm)
    twin = inter.Dup()
    assert type(twin) is MPI.Intercomm and twin.Compare(inter) == MPI.CONGRUENT
    assert twin.allgather(comm.rank) == others

    assert inter.Merge(is_left).allgather(comm.rank) == [1, 2, 4, 0, 3]
    undecided = inter.Merge()
    assert undecided.allgather(undecided.rank) == [0, 1, 2, 3, 4]

    pairs = inter.Split(inter.rank)  # the right side's third rank has no partner
    assert (pairs.allgather(comm.rank) if pairs else None) == (others[inter.rank :][:1] or None)
    lasts = inter.Create(inter.group.Incl([inter.size - 1]))
    assert (lasts.allgather(comm.rank) if lasts else None) == {3: [4], 4: [3]}.get(comm.rank)
    assert MPI.Intercomm.Create_from_groups(inter.group, 0, inter.remote_group, 0).allgather(
        comm.rank
    ) == others  # fmt: skip

    with fails_with(MPI.ERR_RANK, "remote_leader is 9"):  # at every rank, not only the leader
        comm.Create_intercomm(0, comm, 9)
    with fails_with(MPI.ERR_COMM, "cannot make a Intracomm"):
        MPI.Intracomm(inter)


@on_ranks(3)
def test_each_new_communicator_keeps_its_messages_apart(MPI, comm):
    if comm.rank < 2:  # the third rank takes no part, and must still agree on later ones
        pair = comm.group.Incl([1, 0])
        assert comm.Create_group(pair).allgather(comm.rank) == [1, 0]
        assert MPI.Intracomm.Create_from_group(pair).allgather(comm.rank) == [1, 0]
    twin, request = comm.Idup()
    request.Wait()
    made = [
        twin,
        comm.Split_type(MPI.COMM_TYPE_SHARED),
        comm.Shrink(),
        *(comm.Create_group(comm.group) for _ in range(2)),
        *(MPI.Intracomm.Create_from_group(comm.group) for _ in range(2)),
    ]
    sends = [each.isend(number, (comm.rank + 1) % 3) for number, each in enumerate(made)]
    assert [each.recv() for each in reversed(made)] == list(range(len(made)))[::-1]
    MPI.Request.waitall(sends)

    assert not comm.Split_type(MPI.COMM_TYPE_HW_UNGUIDED)
    assert comm.Agree(0b111 ^ 1 << comm.rank | 0b1000) == 0b1000
    with fails_with(MPI.ERR_UNSUPPORTED_OPERATION):
        comm.Revoke()


@on_ranks(1)
def test_attributes_info_and_errors(MPI, comm):
    deleted = []
    doubling = MPI.Comm.Create_keyval(lambda c, k, v: 2 * v, lambda c, k, v: deleted.append(v))
    private = MPI.Comm.Create_keyval()
    first = comm.Dup(MPI.Info.Create({"hint": "kept"}))
    first.Set_attr(doubling, 1)
    first.Set_attr(doubling, 2)
    first.Set_attr(private, "mine")
    second = first.Dup()
    assert (second.Get_attr(doubling), second.Get_attr(private)) == (4, None)
    MPI.Comm.Free_keyval(doubling)
    second.Free()
    assert deleted == [1, 4]
    with fails_with(MPI.ERR_KEYVAL, "Datatype.Create_keyval"):
        MPI.INT.Get_attr(private)
    with fails_with(MPI.ERR_KEYVAL, "predefined"):
        comm.Set_attr(MPI.TAG_UB, 1)
    assert comm.sendrecv("x", 0, comm.Get_attr(MPI.TAG_UB)) == "x"
    assert comm.Get_attr(MPI.APPNUM) == 0

    assert pickle.loads(pickle.dumps(first.info)).items() == [("hint", "kept")]
    assert MPI.INFO_ENV["maxprocs"] == "1"
    with fails_with(MPI.ERR_INFO_VALUE, "not a string"):
        first.info["count"] = 3

    heard = []
    first.Set_errhandler(MPI.Comm.Create_errhandler(lambda c, code: heard.append((c, code))))
    first.Send(b"too long", 0)
    with fails_with(MPI.ERR_TRUNCATE):
        first.Mprobe().Recv(bytearray(1))
    assert heard == [(first, MPI.ERR_TRUNCATE)]

    kind = MPI.Add_error_class()
    code = MPI.Add_error_code(kind)
    MPI.Add_error_string(code, "out of coffee")
    assert (MPI.Exception(code).error_class, str(MPI.Exception(code))) == (kind, "out of coffee")
    assert comm.Get_attr(MPI.LASTUSEDCODE) == kind
    with fails_with(MPI.ERR_ARG, "remove those first"):
        MPI.Remove_error_class(kind)


def test_fatal_errors_end_the_job_with_their_cause(mpirun):
    program = """
        from mpi4py import MPI
        comm = MPI.COMM_WORLD.Dup()
        try:
            comm.send(0, comm.size) if comm.rank else comm.recv()
        except MPI.Exception:
            print("caught")
    """
    job = mpirun.run(
        "-np", 2, "--oversubscribe", program=program, env={"MPI4PY_RC_ERRORS": "fatal"}
    )
    assert job.returncode != 0 and "caught" not in job.stdout
    assert "errors are fatal: invalid rank: dest is 2" in job.stderr


def test_sessions_work_without_init_and_outlast_finalize(mpirun):
    program = """
        import mpi4py
        mpi4py.rc.initialize = False
        from mpi4py import MPI
        assert MPI.GROUP_EMPTY.Translate_ranks() == []  # before there is a world
        session = MPI.Session.Init()
        comm = MPI.Intracomm.Create_from_group(session.Create_group("mpi://WORLD"))
        print("before", MPI.Is_initialized(), comm.allreduce(1))
        MPI.Init()
        key = MPI.Comm.Create_keyval(None, lambda *_: print("hook", MPI.COMM_WORLD.allreduce(1)))
        MPI.COMM_SELF.Set_attr(key, None)
        MPI.Finalize()
        print("after", MPI.Is_finalized(), comm.allreduce(1))
        session.Finalize()
    """
    job = mpirun.check("-np", 2, "--oversubscribe", program=program)
    assert job.lines == sorted(["before False 2", "hook 2", "after True 2"] * 2)
