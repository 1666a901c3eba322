import subprocess
from pathlib import Path

from gpu.jobs import toolkit

import rte

ABI = Path(rte.__file__).parent / "mpi/abi"


def test_device_pointers(mpirun, driver, tmp_path):
    flags = [f"-I{ABI}/include", f"-I{toolkit('include/cuda.h').parent}", f"-Wl,-rpath,{ABI}/lib"]
    flags += [f"-L{directory}" for directory in driver.values()]
    inputs = Path(__file__).with_name("pointers.c"), ABI / "lib/libmpi.so.12", "-l:libcuda.so.1"
    subprocess.run(["gcc", "-Wall", *flags, *inputs, "-o", tmp_path / "pointers"], check=True)
    assert mpirun.check("-n", 2, "--oversubscribe", "./pointers").lines == ["2", "2"]
