"""What mpirun makes of a loss: its words, its status, Spawn, deadlocks and whole hosts."""

from pathlib import Path

import pytest
from harness import wait_until
from recovery.victims import ULFM
from testbed import fabric

EXAMPLES = Path(__file__).parents[2] / "examples"
PRELUDE = """
    import os, signal, sys, time
    from mpi4py import MPI
    world = MPI.COMM_WORLD
    def die(): os.kill(os.getpid(), signal.SIGKILL)
    def survivors():
        try:
            while True:
                world.Barrier()
        except MPI.Exception:
            return world.Shrink()
"""


def with_prelude(text):
    return PRELUDE + "".join(f"    {line}\n" for line in text.split("; "))


@pytest.mark.parametrize(
    ("flags", "ending", "status", "words"),
    [
        (ULFM, "die()", 0, "was killed by SIGKILL"),
        (ULFM, "1 / 0", 1, "ZeroDivisionError"),
        (ULFM, "sys.exit(3)", 3, "exited with status 3"),
        (ULFM, "MPI.COMM_SELF.Abort(4)", 4, "exited with status 4"),
        (ULFM, "os._exit(0)", 1, "without calling Finalize"),
        (["--enable-recovery"], "die()", 137, "was killed by SIGKILL"),
    ],
)
def test_each_loss_is_named_and_the_status_tells_its_kind(mpirun, flags, ending, status, words):
    program = with_prelude(f"if world.rank == 1: {ending}; print(survivors().size)")
    job = mpirun.run("-np", 3, *flags, program=program)
    assert (job.returncode, job.lines) == (status, ["2", "2"]), job
    assert words in job.stderr and "rank 1 on" in job.stderr and "The job goes on." in job.stderr


def test_a_job_that_loses_every_rank_has_failed(mpirun):
    assert mpirun.run("-np", 2, *ULFM, program=with_prelude("die()")).returncode == 137


@pytest.mark.parametrize(
    "program",
    [
        "if world.rank == 1: time.sleep(0.2), die()",
        "if world.rank == 1: signal.alarm(1), MPI.Finalize(); survivors()",
    ],
    ids=["while they wait", "while it waits"],
)
@pytest.mark.parametrize("hosts", ["node1:3", "node1,node2,node3"])
def test_finalize_does_without_the_dead(cluster, program, hosts):
    program = with_prelude(f"{program}; MPI.Finalize(); print(3)")
    assert cluster.check(*ULFM, "--host", hosts, program=program).lines == ["3"] * 2


@pytest.mark.parametrize("flags", [["--profile"], ["--trace", "trace"]])
def test_tools_follow_the_survivors(mpirun, flags):
    program = with_prelude("if world.rank == 1: die(); print(survivors().allreduce(1))")
    job = mpirun.check("-np", 3, *ULFM, *flags, program=program)
    assert job.lines.count("2") == 2 and "Traceback" not in job.stderr, job


def test_abort_still_ends_the_job(mpirun):
    program = with_prelude("if world.rank: world.Abort(5); time.sleep(600)")
    assert mpirun.run("-np", 2, *ULFM, program=program).returncode == 5


def test_independent_ranks_run_on(mpirun):
    script = '[ $PMI_RANK = 0 ] && exit 7; while [ ! -e go ]; do sleep 0.02; done; echo "done"'
    job = mpirun.start("-np", 3, "--enable-recovery", "sh", "-c", script)
    job.wait_for("exited with status 7. The job goes on.")
    mpirun.write("go", "")
    assert (job.wait().returncode, job.lines) == (7, ["done"] * 2), job


def test_a_loss_before_init_ends_the_job(mpirun):
    program = "import os\nif os.environ['PMI_RANK'] == '1': os.kill(os.getpid(), 9)\n"
    job = mpirun.run("-np", 3, *ULFM, program=program + "from mpi4py import MPI")
    assert job.returncode and "Init" in job.stderr, job


@pytest.mark.parametrize(
    ("wrapper", "ending"),
    [
        ("python prog.py || sleep 600", "die()"),
        ("python prog.py; true", "os.kill(os.getppid(), 9), time.sleep(600)"),
    ],
    ids=["the program", "the wrapper"],
)
def test_nothing_is_left_of_a_rank_that_loses_one_of_its_processes(mpirun, wrapper, ending):
    mpirun.write("prog.py", with_prelude(f"if world.rank: {ending}; print(survivors().size)"))
    assert mpirun.run("-np", 2, *ULFM, "sh", "-c", wrapper).lines == ["1"]


def test_each_of_a_wrappers_programs_can_revoke(mpirun):
    program = """
    if world.rank == 0:
        world.Revoke()
    try:
        world.recv()
    except MPI.Exception:
        print(world.Shrink().size)
    """
    mpirun.write("prog.py", PRELUDE + program)
    job = mpirun.check("-np", 2, *ULFM, "sh", "-c", "python prog.py && python prog.py")
    assert job.lines == ["2"] * 4, job


def test_a_deadlock_among_the_living_is_found(mpirun):
    program = with_prelude(
        "for rank in range(3): world.send(0, rank, 7); world.Agree(0); "
        "if world.rank == 2: die(); comm = survivors(); comm.recv(source=1 - comm.rank)"
    )
    job = mpirun.run("-np", 3, *ULFM, program=program)
    assert job.returncode == 1 and "deadlock: every rank is blocked in MPI, and no" in job.stderr


REPLACE = """
    if parent := MPI.Comm.Get_parent():
        comm = parent.Merge(high=True)
    else:
        world.Agree(0)  # no Init is under way any more
        if world.rank == 1 and len(sys.argv) == 1: die()
        if MPI.Get_processor_name() in sys.argv: os.kill(os.getppid(), 9), time.sleep(600)
        comm = survivors().Spawn(sys.executable, [__file__], 2).Merge()
    hosts = comm.allgather(MPI.Get_processor_name())
    comm.Agree(0)
    if comm.rank == 3: die()
    try:
        comm.Barrier()
    except MPI.Exception:
        comm.Revoke()
    print(len(hosts), comm.Shrink().allreduce(1), "node2" in hosts)
"""


def test_spawn_replaces_the_dead_and_may_lose_those_too(mpirun):
    assert mpirun.check("-np", 3, *ULFM, program=PRELUDE + REPLACE).lines == ["4 3 False"] * 3


def test_spawn_avoids_a_lost_host(cluster):
    cluster.write("prog.py", PRELUDE + REPLACE)
    job = cluster.start(*ULFM, "-np", 3, "--host", "node[1-4]", "prog.py", "node2").wait(linger=10)
    assert (job.returncode, job.lines) == (0, ["4 3 False"] * 3), job


@pytest.mark.parametrize("radix", [32, 1])
def test_the_solver_loses_a_rank_and_a_host_and_is_right(cluster, radix):
    hosts = "--host", "node1:2,node2:2,node3:2", "--mca", "routed_radix", radix
    losses = "--lose-rank", 0, "--lose-host", "node2"
    solver = EXAMPLES / "resilient_heat.py", 30, 90, *losses
    job = cluster.start(*ULFM, *hosts, *solver).wait(linger=10)
    checksum = cluster.check("-np", 1, EXAMPLES / "heat.py", 30, 90).stdout.split()[4]
    assert job.returncode == 0 and job.lines == [
        f"3 ranks finished, checksum {checksum}",
        "going on from step 20 with 5 ranks",
        "going on from step 60 with 3 ranks",
    ], job
    assert "lost the daemon on node2, and with it ranks 2-3" in job.stderr
    assert cluster.leftovers() == {}


def test_a_lost_rank_leaves_no_file_of_the_shared_pointer(cluster):
    program = """
    file = MPI.File.Open(world, "data", MPI.MODE_CREATE | MPI.MODE_WRONLY)
    if world.rank == 1:
        file.Write_shared(b"x")
    world.Agree(0)
    if world.rank == 1: die()
    try:
        file.Close()
    except MPI.Exception:
        print("lost one of", world.size)
    """
    job = cluster.check(*ULFM, "--host", "node1,node2", program=PRELUDE + program)
    assert job.lines == ["lost one of 2"] and not list(cluster.directory.glob(".rte-file-*")), job


def test_a_step_of_slurm_outlives_one_of_its_hosts(slurm, cluster):
    ending = "if MPI.Get_processor_name() == 'node2': os.kill(os.getppid(), 9), time.sleep(600)"
    cluster.write("prog.py", with_prelude(f"world.Agree(0); {ending}; print(survivors().size)"))
    salloc = "salloc", "--quiet", "-N3", "--ntasks-per-node=1", "-w", "node[1-3]"
    job = cluster.command(*salloc, "mpirun", *ULFM, "prog.py").wait(linger=10)
    assert (job.returncode, job.lines) == (0, ["2", "2"]), job


def test_a_host_that_shuts_down_is_only_lost(cluster):
    ending = "if world.rank == 1: os.kill(os.getppid(), signal.SIGTERM), time.sleep(600)"
    program = with_prelude(f"world.Agree(0); {ending}; print(survivors().size)")
    job = cluster.start("--enable-recovery", "--host", "node[1-3]", program=program).wait(linger=10)
    assert (job.returncode, job.lines) == (1, ["2", "2"]) and "it got SIGTERM" in job.stderr, job


@pytest.mark.parametrize("transport", ["tcp", "ofi"])
def test_a_host_that_was_cut_off_stays_out(cluster, transport):
    program = """
    ring, data = lambda step: (world.rank + step) % 3, bytearray(1 << 20)
    world.Barrier()
    print("running", flush=True)
    try:
        while True:
            world.Sendrecv_replace(data, ring(1), source=ring(-1))
            time.sleep(0.01)
    except MPI.Exception:
        world.Revoke()
    comm = world.Shrink()
    print("shrunk to", comm.size, flush=True)
    while comm.allreduce(os.path.exists("end")) < comm.size:
        time.sleep(0.02)
    print("ended with", comm.size, world.Get_failed().size)
    """
    flags = "--mca", "heartbeat_timeout", 1, "--host", "node1,node2,node3"
    if transport == "ofi":
        fabric.require_libfabric()
        flags += fabric.BETWEEN_HOSTS
    job = cluster.start(*ULFM, *flags, program=PRELUDE + program).wait_for("running", 3)
    cluster.cut("node2")
    job.wait_for("shrunk to 2", 2)
    cluster.heal("node2")
    wait_until(lambda: not cluster.pids("node2"), "the host that was cut off to end its ranks")
    cluster.write("end", "")
    assert job.wait(linger=10).returncode == 0, job
    assert job.lines == ["ended with 2 1"] * 2 + ["running"] * 3 + ["shrunk to 2"] * 2


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--with-ft maybe", "takes ulfm or no"),
        ("--with-ft ulfm --mpi system", "only with rte's own MPI"),
        ("--enable-recovery --mca mpi_check 1", "mpi_check cannot follow"),
    ],
)
def test_what_is_refused(mpirun, flags, words):
    job = mpirun.run(*flags.split(), "true")
    assert job.returncode == 2 and words in job.stderr, job
