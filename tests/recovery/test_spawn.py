"""A loss during Spawn fails that Spawn, and the job tries again."""

import pytest
from recovery.victims import ULFM

# Rank 1 of the first children runs the code in the argument before its Init.
PROGRAM = """
    import os, sys, time
    if sys.argv[2:] and os.environ["PMI_RANK"] == "1":
        parents = list(map(int, sys.argv[2:]))
        exec(sys.argv[1])
    from mpi4py import MPI
    if parent := MPI.Comm.Get_parent():
        comm = parent.Merge(high=True)
    else:
        comm = MPI.COMM_WORLD
        pids = comm.allgather(str(os.getpid()))
        comm.Agree(0)
        try:
            comm.Spawn(sys.executable, [__file__, sys.argv[1], *pids], 2)
        except MPI.Exception as error:
            print("failed with", MPI.Get_error_string(error.Get_error_class()))
        comm = comm.Shrink().Spawn(sys.executable, [__file__], 2).Merge()
    print("one of", comm.allreduce(1))
"""
LOST = "failed with a process has failed"


@pytest.mark.parametrize(
    ("ending", "parents", "status", "words"),
    [
        ("os.kill(os.getpid(), 9)", 2, 0, "ended rank 0 of spawned world 1 on"),
        ("import nothing_of_this_name", 2, 1, "ModuleNotFoundError"),
        ("sys.exit()", 2, 1, "exited without calling Init"),
        ("os.kill(parents[0], 9), time.sleep(600)", 1, 0, "Spawn has failed: its root was lost"),
        ("os.kill(parents[1], 9), time.sleep(0.1)", 1, 0, "ended ranks 0-1 of spawned world 1"),
    ],
    ids=["a child is killed", "a child raises", "a child leaves", "the root", "another parent"],
)
def test_a_loss_within_spawn_ends_only_the_children(mpirun, ending, parents, status, words):
    mpirun.write("prog.py", PROGRAM)
    job = mpirun.run("-np", 2, *ULFM, "prog.py", ending)
    assert job.lines == [LOST] * parents + [f"one of {parents + 2}"] * (parents + 2), job
    assert job.returncode == status and words in job.stderr, job


def test_a_host_is_lost_under_the_children(cluster):
    cluster.write("prog.py", PROGRAM)
    ending = "os.kill(os.getppid(), 9), time.sleep(600)"
    job = cluster.start(*ULFM, "-np", 1, "--host", "node[1-3]", "prog.py", ending).wait(linger=10)
    assert (job.returncode, job.lines) == (0, [LOST] + ["one of 3"] * 3), job
    assert cluster.leftovers() == {}


def test_a_second_spawn_avoids_a_host_that_was_down(cluster):
    cluster.write("prog.py", PROGRAM)
    job = cluster.check(*ULFM, "-np", 1, "--host", "node1,nowhere,node2", "prog.py", "pass")
    assert job.lines[1:] == ["one of 3"] * 3 and job.lines[0].startswith("failed with"), job


@pytest.mark.parametrize("late", ["parent", "child"])
def test_an_agreement_with_ranks_that_have_finished_ends_the_job(mpirun, late):
    program = """
        import sys, time
        from mpi4py import MPI
        parent = MPI.Comm.Get_parent()
        inter = parent or MPI.COMM_WORLD.Spawn(sys.executable, [__file__, sys.argv[1]], 1)
        print(inter.size + inter.remote_size, flush=True)
        time.sleep(0.5 * (bool(parent) == (sys.argv[1] == "child")))
        if parent:
            parent.Agree(1)
    """
    job = mpirun.run("-np", 1, *ULFM, mpirun.write("prog.py", program), late)
    assert (job.returncode, job.lines) == (1, ["2", "2"]), job
    assert "of spawned world 1 on" in job.stderr and "has finished without calling" in job.stderr
