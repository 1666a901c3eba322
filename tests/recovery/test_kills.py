"""Jobs whose ranks are killed at seeded moments. SOAK=full runs 1,000, and 100 that spawn."""

import os
from pathlib import Path

import pytest
from recovery.victims import ULFM, flags_for

FULL = os.environ.get("SOAK") == "full"
RUNS = {"shared-memory": 600, "no-direct-copy": 150, "tcp": 200, "ofi": 50}
ENDURE = Path(__file__).with_name("endure.py")
REPLACE = Path(__file__).with_name("replace.py")


@pytest.mark.timeout(1800 if FULL else 120)
@pytest.mark.parametrize("transport", RUNS)
def test_the_survivors_agree_and_nothing_is_left(mpirun, transport):
    for seed in range(RUNS[transport] if FULL else RUNS[transport] // 50):
        job = mpirun.run("-np", 4, *flags_for(transport), ENDURE, seed, timeout=30)
        assert job.returncode == 0 and len(set(job.lines)) == 1, (seed, job)
        assert job.lines[0].startswith(f"4 {len(job.lines)} "), (seed, job)
        assert job.stderr.count("The job goes on.") == 4 - len(job.lines), (seed, job)
        mpirun.close()


@pytest.mark.timeout(1800 if FULL else 120)
def test_spawn_replaces_the_dead_again_and_again(mpirun):
    for seed in range(100 if FULL else 2):
        job = mpirun.run("-np", 4, *ULFM, REPLACE, seed, timeout=60)
        assert job.returncode == 0, (seed, job)
        assert job.lines == [f"{rank} of 4" for rank in range(4)], (seed, job)
        # A rank may find that a peer is gone before mpirun has told it.
        expected = "The job goes on.", "of a connected job has ended, or cannot be reached"
        assert all(line.endswith(expected) for line in job.stderr.splitlines()), (seed, job)
        mpirun.close()
