"""examples/sweep, in each of its forms."""

import shutil
import sys
from pathlib import Path

import pytest
from harness import BIN, wait_until

SWEEP = Path(__file__).parents[2] / "examples/sweep"
EXPECTED = f"4 points by 8 ranks sum to {1 / 2 + 1 / 3 + 1 / 4 + 1 / 5:.6f}\n"
FORMS = {
    "commands": lambda scheduler: ["./run.sh", "--on", scheduler],
    "sbatch": lambda scheduler: [BIN / "rte", "submit", "--on", scheduler, "sweep.sbatch"],
    "futures": lambda scheduler: [sys.executable, "futures.py", scheduler],
}


@pytest.mark.parametrize("form", FORMS)
def test_it_gives_the_same_on_a_pool_and_on_slurm(lab, slurm, form):
    lab.pool("node[1-3] slots=2")
    folders = {name: shutil.copytree(SWEEP, lab.directory / name) for name in ("local", "slurm")}
    sweeps = {name: lab.runner.command(*FORMS[form](name), cwd=folders[name]) for name in folders}
    for name, sweep in sweeps.items():
        printed = lab.ended(sweep).stdout
        if form == "sbatch":
            lab.check("wait", printed.strip())
            log = f"{name}/sweep-results/total.log"
            wait_until(lambda log=log: lab.lines(log), "the total", 60)
            printed = (lab.directory / log).read_text()
        assert printed == EXPECTED, sweep
    points = [task for task in lab.tasks("history").values() if task["index"] is not None]
    assert sorted(task["scheduler"] for task in points) == ["local"] * 4 + ["slurm"] * 4
    assert all(host.startswith("node") for task in points for host in task["hosts"])
