"""Times ping-pong and Allreduce of GPU arrays between two ranks, beside CUDA-aware Open MPI.

    micromamba create -p ompi -c conda-forge openmpi ucx mpi4py cupy
    python benchmarks/gpus.py ompi

It needs an NVIDIA GPU, and CuPy beside rte. The ranks take a GPU each if there are two.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from rte.base.text import aligned

PROGRAM = Path(__file__).parent / "programs/gpu_transfers.py"
SIZES = [8, 1 << 10, 32 << 10, 1 << 20, 16 << 20, 256 << 20]


def contenders(open_mpi):
    """Each column's command, but for the sizes."""

    def job(programs, way, *flags):
        launch = [programs / "mpiexec", "-n", "2", "--bind-to", "core", *flags]
        return [*launch, programs / "python", PROGRAM, way]

    ours, theirs = Path(sys.executable).parent, open_mpi / "bin"
    fast = "--mca", "cuda_ipc", "1", "--mca", "cuda_kernels", "1"
    # conda-forge's build has CUDA and UCX, and switches both off.
    aware = "--allow-run-as-root", "--mca", "opal_cuda_support", "1"
    ucx = "--mca", "pml", "ucx", "--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices", "any"
    return {
        "rte": job(ours, "direct"),
        "rte, fast paths": job(ours, "direct", *fast),
        "Open MPI": job(theirs, "synchronised", *aware, "--mca", "pml", "ob1"),
        "Open MPI, UCX": job(theirs, "synchronised", *aware, *ucx),
        "by hand": job(theirs, "by-hand", "--allow-run-as-root", "--mca", "pml", "ob1"),
    }


def seconds_by_row(name, command):
    """One that fails keeps the rows that it had finished."""
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=900)
    if done.returncode:
        print(f"{name} ended with status {done.returncode}", file=sys.stderr)
    rows = (json.loads(line) for line in done.stdout.splitlines() if line.startswith("{"))
    return {row: seconds for each in rows for row, seconds in each.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("open_mpi", type=Path, help="a conda environment with Open MPI and CuPy")
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES, help="in bytes")
    arguments = parser.parse_args()
    columns = {
        name: seconds_by_row(name, [*command, *map(str, arguments.sizes)])
        for name, command in contenders(arguments.open_mpi.resolve()).items()
    }
    names = dict.fromkeys(row for column in columns.values() for row in column)
    table = [
        (row, *(f"{each[row] * 1e6:.1f}" if row in each else "failed" for each in columns.values()))
        for row in sorted(names, key=lambda row: row.split()[0])
    ]
    print(*aligned([("microseconds", *columns), *table]), sep="\n")


if __name__ == "__main__":
    main()
