import subprocess
import sysconfig
from functools import cache
from pathlib import Path

import pytest
from harness import BIN
from testbed import require
from testbed.peers import PEERS


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """``build("MPICH 5")`` is world.c, built with that MPI. "rte" is one too."""

    @cache
    def built(peer, source="world.c"):
        program = tmp_path_factory.mktemp("built") / "world"
        path = Path(__file__).with_name(source)
        if peer != "rte":
            PEERS[peer].build(path, program)
        elif path.suffix == ".c":
            subprocess.run([BIN / "rte", "cc", path, "-o", program], check=True)
        else:
            require("mpifort.mpich")
            subprocess.run([BIN / "rte", "fort", path, "-o", program], check=True)
        return program

    return built


@pytest.fixture(scope="session")
def solver(tmp_path_factory):
    """``solver("MPICH 5")`` is a directory with libsolver.so and the extension module `solver`."""

    @cache
    def built(peer):
        here, directory = Path(__file__).parent, tmp_path_factory.mktemp("solver")
        PEERS[peer].build(here / "solver.c", directory / "libsolver.so", "-shared", "-fPIC", "-O2")
        words = "gcc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "-o", "solver.so"
        link = "-L.", "-lsolver", "-Wl,-rpath,$ORIGIN"
        subprocess.run([*words, here / "solver_module.c", *link], cwd=directory, check=True)
        return directory

    return built
