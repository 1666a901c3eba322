"""Many jobs, and jobs killed at random moments. SOAK=full runs the full counts."""

import os
import random
import signal
import time
from contextlib import suppress

import psutil
import pytest

FULL = os.environ.get("SOAK") == "full"
IN_A_ROW, AT_ONCE, KILLS, REMOTE_KILLS = (300, 30, 100, 100) if FULL else (10, 6, 16, 6)
SUM = "from mpi4py import MPI; print(MPI.COMM_WORLD.allreduce(1))"

pytestmark = pytest.mark.timeout(1800 if FULL else 120)


def test_jobs_in_a_row(mpirun):
    for _ in range(IN_A_ROW):
        assert mpirun.check("-np", 4, program=SUM).lines == ["4"] * 4


def test_jobs_at_once(mpirun):
    mpirun.write("prog.py", SUM)
    for job in [mpirun.start("-np", 4, "prog.py") for _ in range(AT_ONCE)]:
        assert (job.wait().returncode, job.lines) == (0, ["4"] * 4), job


def hit_jobs(runner, flags, kills, family):
    """Signal a process that `family` lists, at a seeded moment of each job; yield the seed."""
    runner.write("prog.py", "import os; os.system('setsid sleep 600 &')\n" + SUM)
    lifetime = min(runner.check(*flags, "prog.py").seconds for _ in range(2))
    hits = 0
    for seed in range(10 * kills):
        draw = random.Random(seed)
        job = runner.start(*flags, "prog.py")
        time.sleep(draw.uniform(0, lifetime))
        with suppress(psutil.NoSuchProcess):
            victim = draw.choice([each for each in family(job) if each.name() != "sleep"])
            alive = victim.status() != psutil.STATUS_ZOMBIE
            victim.send_signal(draw.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
            hits += alive
        job.wait(30, linger=10)
        assert "Traceback" not in job.stderr, (seed, job)
        if job.returncode == 0:
            assert job.lines == ["4"] * 4, (seed, job)
        elif job.returncode > 0:
            assert "mpirun:" in job.stderr, (seed, job)
        yield seed
        if hits == kills:
            return
    pytest.fail(f"only {hits} kills hit a live process")


def test_a_kill_at_any_moment(mpirun):
    """The victim is any one process of the job: mpirun, guardian, daemon, fork server or rank."""

    def family(job):
        head = psutil.Process(job.pid)
        return [head, *head.children(recursive=True)]

    assert list(hit_jobs(mpirun, ["--oversubscribe", "-np", 4], KILLS, family))


def test_a_kill_at_any_moment_on_any_host(cluster):
    def family(job):
        pids = {job.pid, *(pid for host in cluster.hosts for pid in cluster.pids(host))}
        return map(psutil.Process, sorted(pids))

    for seed in hit_jobs(cluster, ["--host", "head,node1:2,node2"], REMOTE_KILLS, family):
        assert cluster.leftovers() == {}, seed
