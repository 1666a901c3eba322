"""Time plain pytest on tests that ask for ranks: our marker, beside mpi-pytest on other MPIs."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import contenders

PEERS = Path(__file__).resolve().parents[1] / ".venv-peers"
SUITE = """
import pytest
from {package} import MPI

@pytest.mark.{marker}({sizes})
@pytest.mark.parametrize("case", range({cases}))
def test_sum(case):
    assert MPI.COMM_WORLD.allreduce(1) == MPI.COMM_WORLD.size > 1
"""
SUITES = {"1 test on 2 ranks": (1, [2]), "5 tests on 2 and 4 ranks": (5, [2, 4])}
SETTINGS = {
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # the environments differ in their other plugins
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",  # as in `contenders`
    "OMPI_MCA_btl": "self,sm",
}


def measure(programs, package, plugin, marker, cases, sizes):
    env = {**os.environ, **SETTINGS, "PYTEST_PLUGINS": plugin}
    env["PATH"] = f"{programs}:{env['PATH']}"
    with tempfile.TemporaryDirectory() as directory:
        suite = SUITE.format(package=package, marker=marker, sizes=sizes, cases=cases)
        Path(directory, "test_sum.py").write_text(suite)
        began = time.perf_counter()
        command = programs / "python", "-m", "pytest", "-q"
        printed = subprocess.check_output(command, cwd=directory, env=env, text=True, timeout=120)
        seconds = time.perf_counter() - began
    assert f"{cases * len(sizes)} passed" in printed, printed
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--peers", type=Path, default=PEERS, help="where to install them")
    options = parser.parse_args()
    rivals = {"rte": (Path(sys.executable).parent, "rte", "rte_pytest", "ranks")}
    for name, package in ("Open MPI 5", "openmpi"), ("MPICH 5", "mpich"):
        path = options.peers.resolve() / f"{package}-pytest"
        programs = contenders.environment(path, package, "mpi-pytest")
        rivals[name] = programs, "mpi4py", "pytest_mpi.plugin", "parallel"
    for title, suite in SUITES.items():
        runs = [[measure(*each, *suite) for each in rivals.values()] for _ in range(options.runs)]
        medians = [statistics.median(times) for times in zip(*runs, strict=True)]
        for name, seconds in zip(rivals, medians, strict=True):
            print(f"{title:26} {name:10} {seconds:6.2f} s")
        print(f"{title:26} {'ratio':10} {medians[0] / min(medians[1:]):6.2f}", flush=True)


if __name__ == "__main__":
    main()
