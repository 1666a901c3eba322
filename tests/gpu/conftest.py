"""These tests run on a real GPU if there is one, and otherwise on the stand-in in driver/."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from gpu.jobs import PATHS, toolkit

PROBE = "import ctypes; raise SystemExit(ctypes.CDLL('libcuda.so.1').cuInit(0))"


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    """The variables that a job needs in order to find a driver: none if it is the real one."""
    if subprocess.run([sys.executable, "-c", PROBE], capture_output=True).returncode == 0:
        return {}
    directory = tmp_path_factory.mktemp("driver")
    flags = [
        "-std=gnu11",
        "-D_GNU_SOURCE",
        "-O2",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-shared",
        "-fPIC",
    ]
    flags += [f"-I{toolkit('include/cuda.h').parent}", "-Wl,-soname,libcuda.so.1"]
    sources = Path(__file__).parent.glob("driver/*.c")
    subprocess.run(["gcc", *flags, *sources, "-o", directory / "libcuda.so.1"], check=True)
    return {"LD_LIBRARY_PATH": os.fspath(directory)}


@pytest.fixture
def stand_in(driver):
    if not driver:
        pytest.skip("needs the stand-in, to count the driver's calls or make them fail")


@pytest.fixture
def real_gpu(driver):
    if driver:
        pytest.skip("needs a GPU")


@pytest.fixture
def mpirun(mpirun, driver):
    mpirun.env |= driver | {"PYTHONPATH": os.fspath(Path(__file__).parents[1])}
    return mpirun


@pytest.fixture
def paths(request, mpirun):
    mpirun.env |= {f"OMPI_MCA_{name}": "1" for name in PATHS[request.param]}
