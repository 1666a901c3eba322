import shutil
import sys
from pathlib import Path

from harness import BIN

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_pi(mpirun):
    job = mpirun.check("-np", 3, EXAMPLES / "pi.py")
    assert job.stdout.startswith("pi is 3.1415926536, by 3 ranks")


def test_farm(mpirun):
    result, timing = mpirun.check("-np", 3, EXAMPLES / "farm.py", 1000).stdout.splitlines()
    assert "starts at 871 and has 179" in result and timing.startswith("3 ranks")


def test_transpose(mpirun):
    result, timing = mpirun.check("-np", 3, EXAMPLES / "transpose.py", 12, 1).stdout.splitlines()
    assert result.endswith(f" {sum(range(12))}") and timing.startswith("3 ranks")


def test_the_solver_on_four_hosts_agrees_with_one_rank(cluster):
    solver = (EXAMPLES / "heat.py", 50, 200)
    cluster.write("hosts", "".join(f"{node} slots=2\n" for node in cluster.nodes))
    spread = cluster.check("-np", 8, "--hostfile", "hosts", *solver).stdout.splitlines()
    alone = cluster.check("-np", 1, sys.executable, *solver).stdout.splitlines()
    assert spread[0] == alone[0] and spread[1].startswith("8 ranks")


def test_the_tested_solver(mpirun):
    shutil.copytree(EXAMPLES / "tested_solver", mpirun.directory / "solver")
    shutil.copy(EXAMPLES.parent / "pyproject.toml", mpirun.directory)  # as in a checkout
    job = mpirun.command(BIN / "pytest", "-v", "solver").wait()
    assert job.returncode == 0 and "[3ranks-101] PASSED" in job.stdout and "5 passed" in job.stdout
    assert "3 passed, 2 skipped" in mpirun.check("-n", 3, "pytest", "solver").stdout
