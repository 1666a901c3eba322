"""Time the same binaries on rte's C library, MPICH and Intel MPI, in turns, on two bound ranks.

They are Intel's PingPong and Allreduce, and a PETSc solve. `.ci/peers` installs all that it needs.
Each figure is the best of the rounds.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

HERE = Path(__file__).parent
PEERS = HERE.parent / ".venv-peers"
INTEL, MPICH, CONDA = PEERS / "intel", PEERS / "mpich", PEERS / "conda"
OURS = [Path(sys.executable).with_name("mpirun"), "--mpi", "rte", "--bind-to", "core"]
LAUNCHERS = {
    "rte": OURS,
    "MPICH 5": [
        *(MPICH / "bin/mpiexec", "-bind-to", "core"),
        *("-genv", "LD_PRELOAD", MPICH / "lib/libmpi.so.12"),
    ],
    "Intel MPI": [
        *(INTEL / "bin/mpiexec", "-genv", "I_MPI_FABRICS", "shm"),
        *("-genv", "LD_LIBRARY_PATH", f"{INTEL}/lib:{INTEL}/lib/libfabric"),
    ],
}
SOLVERS = {"rte": OURS, "MPICH 4": [CONDA / "bin/mpiexec", "-bind-to", "core"]}
TIME_COLUMN = {"PingPong": 2, "Allreduce": 4}  # of Allreduce, the average over the ranks


def output_of(launcher, *program):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PATH": f"{INTEL}/bin:{os.environ['PATH']}"}
    command = [*launcher, "-n", "2", *program]
    return subprocess.check_output(command, env=environment, stdin=subprocess.DEVNULL, text=True)


def time_sizes(launcher, name, sizes):
    """Return the microseconds for each size."""
    printed = output_of(launcher, INTEL / "bin/IMB-MPI1", name, "-msglog", sizes, "-iter", "5000")
    rows = (line.split() for line in printed.splitlines() if re.match(r" +\d+ +\d+ ", line))
    return {f"{row[0]} B": float(row[TIME_COLUMN[name]]) for row in rows}


def time_solve(launcher, solver):
    rows = map(str.split, output_of(launcher, solver).splitlines())
    return {f"{side} x {side}": float(microseconds) for side, microseconds in rows}


def compare(title, launchers, measure, rounds):
    best = defaultdict(dict)
    for _ in range(rounds):
        for name, launcher in launchers.items():
            for row, time in measure(launcher).items():
                best[row][name] = min(time, best[row].get(name, time))
    print(f"\n{title + ', µs':24}", *(f"{name:>10}" for name in launchers), "  rte / best peer")
    for row, times in best.items():
        ours, *others = times.values()
        ratio = f"{ours / min(others):10.2f}" if min(others, default=0) else ""
        print(f"{row:24}", *(f"{time:10.2f}" for time in times.values()), ratio, flush=True)


def build_solver(directory):
    flags = f"-I{CONDA}/include", f"-L{CONDA}/lib", f"-Wl,-rpath,{CONDA}/lib", "-lpetsc", "-lmpi"
    source = HERE / "programs/petsc_solve.c"
    subprocess.run(["gcc", "-O2", source, *flags, "-o", directory / "solve"], check=True)
    return directory / "solve"


def main():
    everything = [*TIME_COLUMN, "PETSc"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=everything, default=everything)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sizes", default="2:22", help="powers of two (default: %(default)s)")
    options = parser.parse_args()
    for name in (each for each in options.only if each in TIME_COLUMN):
        compare(
            name,
            LAUNCHERS,
            lambda it, name=name: time_sizes(it, name, options.sizes),
            options.rounds,
        )
    if "PETSc" in options.only:
        with tempfile.TemporaryDirectory() as directory:
            solver = build_solver(Path(directory))
            compare(
                "PETSc, one iteration", SOLVERS, lambda it: time_solve(it, solver), options.rounds
            )


if __name__ == "__main__":
    main()
