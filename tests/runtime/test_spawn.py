"""Spawn, from a job and from a plain python."""

import sys

import pytest

PARENT = """
    import sys
    from rte import MPI
    comm = MPI.COMM_WORLD
    children = comm.Spawn(sys.executable, ["child.py"], 2)
"""
CHILD = """
    import os, sys, time
    from rte import MPI
    comm, parent = MPI.COMM_WORLD, MPI.Comm.Get_parent()
"""


@pytest.fixture(params=["mpirun", "python"])
def start_parent(request, mpirun):
    def start(parent, child):
        mpirun.write("child.py", CHILD + child)
        program = mpirun.write("parent.py", PARENT + parent)
        if request.param == "python":
            return mpirun.command(sys.executable, program)
        return mpirun.start("-np", 1, program)

    return start


def test_parents_and_children_talk_and_merge(start_parent):
    parent = """
    children.bcast(bytes(3_000_000), MPI.ROOT)
    print(children.gather(None, MPI.ROOT), children.Merge().allreduce(["parent"]))
    children.Disconnect()
    """
    child = """
    parent.gather((comm.size, len(parent.bcast(None))))
    parent.Merge(True).allreduce([comm.rank])
    parent.Disconnect()
    assert not MPI.Comm.Get_parent()
    print("child done")
    """
    job = start_parent(parent, child).wait()
    assert job.returncode == 0 and not job.stderr, job
    assert job.lines == ["[(2, 3000000), (2, 3000000)] ['parent', 0, 1]", *["child done"] * 2]


def test_a_failing_child_ends_a_parent_that_only_polls(start_parent):
    job = start_parent("    while not children.iprobe(): pass", "    parent.size / 0").wait()
    assert job.returncode != 0 and "ZeroDivisionError" in job.stderr


def test_a_killed_parent_takes_its_children_along(start_parent):
    parent = "    import os; children.barrier(); os.kill(os.getpid(), 9)"
    child = "    parent.barrier()\n    while not parent.iprobe(): time.sleep(0.01)"
    assert start_parent(parent, child).wait(linger=10).returncode != 0


def test_waiting_for_children_that_have_ended_raises(start_parent):
    job = start_parent("    children.recv()", "").wait()
    assert job.returncode == 1 and "of a connected job, which has ended" in job.stderr


@pytest.mark.parametrize("launcher", [["mpirun", "-np", "2", "--oversubscribe"], []])
def test_a_spawn_that_cannot_start_raises_at_every_parent(mpirun, launcher):
    program = """
        from rte import MPI
        try:
            MPI.COMM_WORLD.Spawn("no-such-program")
        except MPI.Exception as error:
            print(error.error_class == MPI.ERR_SPAWN, error)
    """
    job = mpirun.command(*launcher, sys.executable, mpirun.write("prog.py", program)).wait()
    assert job.returncode == 0 and job.stdout.count("True") == (2 if launcher else 1), job
    assert "no-such-program" in job.stdout + job.stderr


def test_worlds_of_three_spawns_form_one_communicator(mpirun):
    """Only rank 0 spawns, so rank 1 first hears of other jobs in Create_intercomm."""
    program = """
        import os, sys
        from rte import MPI
        comm, parent = MPI.COMM_WORLD, MPI.Comm.Get_parent()
        if parent:
            inter = comm.Create_intercomm(0, parent.Merge(True), 0)
            label = sys.argv[1], comm.Get_attr(MPI.APPNUM), os.path.basename(os.getcwd())
            assert MPI.Lookup_name("the boss") == "a port"
        else:
            bridge, label = MPI.COMM_NULL, comm.rank
            if comm.rank == 0:
                MPI.Publish_name("the boss", "a port")
                os.makedirs("here/there")
                script = os.path.abspath(__file__)
                os.chdir("here")
                infos = [MPI.INFO_NULL, MPI.Info.Create({"wdir": "there"})]
                args = [[script, "a b"], [script, ":"]]
                bridge = MPI.COMM_SELF.Spawn_multiple([sys.executable] * 2, args, 1, infos).Merge()
            inter = comm.Create_intercomm(0, bridge, 1)
        everyone = inter.Merge(bool(parent))
        print(everyone.alltoall([label] * 4), everyone.Split_type(MPI.COMM_TYPE_SHARED).size)
    """
    job = mpirun.check("-np", 2, "--oversubscribe", program=program)
    assert job.lines == ["[0, 1, ('a b', 0, 'here'), (':', 1, 'there')] 2"] * 4


def test_a_deadlock_between_parents_and_children_is_found(mpirun):
    mpirun.write("child.py", CHILD + "    parent.recv()")
    job = mpirun.run("-np", 1, program=PARENT + "    children.recv()")
    assert job.returncode == 1 and "mpirun: deadlock" in job.stderr
