"""Many jobs, and jobs killed at random moments. SOAK=full runs the full counts."""

import os
import random
import signal
import time
from contextlib import suppress

import psutil
import pytest

FULL = os.environ.get("SOAK") == "full"
IN_A_ROW, AT_ONCE, KILLS = (300, 30, 100) if FULL else (10, 6, 16)
SUM = "from mpi4py import MPI; print(MPI.COMM_WORLD.allreduce(1))"

pytestmark = pytest.mark.timeout(1800 if FULL else 120)


def test_jobs_in_a_row(mpirun):
    for _ in range(IN_A_ROW):
        assert mpirun.check("-np", 4, program=SUM).lines == ["4"] * 4


def test_jobs_at_once(mpirun):
    mpirun.write("prog.py", SUM)
    for job in [mpirun.start("-np", 4, "prog.py") for _ in range(AT_ONCE)]:
        assert (job.wait().returncode, job.lines) == (0, ["4"] * 4), job


def test_a_kill_at_any_moment(mpirun):
    """The victim is any one process of the job: mpirun, guardian, daemon, fork server or rank."""
    mpirun.write("prog.py", "import os; os.system('setsid sleep 600 &')\n" + SUM)
    lifetime = min(mpirun.check("-np", 4, "prog.py").seconds for _ in range(3))
    hits = 0
    for seed in range(10 * KILLS):
        draw = random.Random(seed)
        job = mpirun.start("-np", 4, "prog.py")
        time.sleep(draw.uniform(0, lifetime))
        with suppress(psutil.NoSuchProcess):
            head = psutil.Process(job.pid)
            family = [head, *(p for p in head.children(recursive=True) if p.name() != "sleep")]
            victim = draw.choice(family)
            alive = victim.status() != psutil.STATUS_ZOMBIE
            victim.send_signal(draw.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
            hits += alive
        job.wait(30, linger=10)
        assert "Traceback" not in job.stderr, (seed, job)
        if job.returncode == 0:
            assert job.lines == ["4"] * 4, (seed, job)
        elif job.returncode > 0:
            assert "mpirun:" in job.stderr.replace("mpirun: 4 ranks", ""), (seed, job)
        if hits == KILLS:
            return
    pytest.fail(f"only {hits} kills hit a live process")
