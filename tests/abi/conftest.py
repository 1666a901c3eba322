import subprocess
from functools import cache
from pathlib import Path

import pytest

import rte

ABI = Path(rte.__file__).parent / "mpi/abi"
PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture(scope="session")
def abi():
    """The installed package's directory with `lib` and `include`."""
    return ABI


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """``build("name.c", *options)`` is that program, compiled against our header and library."""

    @cache
    def built(name, *options):
        output = tmp_path_factory.mktemp("built") / Path(name).stem
        ours = f"-I{ABI}/include", ABI / "lib/libmpi.so.12", f"-Wl,-rpath,{ABI}/lib"
        words = "gcc", "-Wall", "-Wextra", "-Werror", "-pthread", PROGRAMS / name, *options, *ours
        subprocess.run([*words, "-o", output], check=True)
        return output

    return built
