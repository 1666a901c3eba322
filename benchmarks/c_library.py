"""Time Intel's PingPong and Allreduce on rte's C library, MPICH and Intel MPI, in turns.

The same binary runs on each, on two bound ranks. `.ci/peers` installs all that it needs.
Each figure is the best of the rounds.
"""

import argparse
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

PEERS = Path(__file__).parents[1] / ".venv-peers"
INTEL, MPICH = PEERS / "intel", PEERS / "mpich"
LAUNCHERS = {
    "rte": [Path(sys.executable).with_name("mpirun"), "--mpi", "rte", "--bind-to", "core"],
    "MPICH 5": [
        *(MPICH / "bin/mpiexec", "-bind-to", "core"),
        *("-genv", "LD_PRELOAD", MPICH / "lib/libmpi.so.12"),
    ],
    "Intel MPI": [
        *(INTEL / "bin/mpiexec", "-genv", "I_MPI_FABRICS", "shm"),
        *("-genv", "LD_LIBRARY_PATH", f"{INTEL}/lib:{INTEL}/lib/libfabric"),
    ],
}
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


def compare(title, sizes, rounds):
    best = defaultdict(dict)
    for _ in range(rounds):
        for name, launcher in LAUNCHERS.items():
            for row, time in time_sizes(launcher, title, sizes).items():
                best[row][name] = min(time, best[row].get(name, time))
    print(f"\n{title + ', µs':24}", *(f"{name:>10}" for name in LAUNCHERS), "  rte / best peer")
    for row, times in best.items():
        ours, *others = times.values()
        ratio = f"{ours / min(others):10.2f}" if min(others, default=0) else ""
        print(f"{row:24}", *(f"{time:10.2f}" for time in times.values()), ratio, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TIME_COLUMN, default=TIME_COLUMN)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sizes", default="2:22", help="powers of two (default: %(default)s)")
    options = parser.parse_args()
    for name in options.only:
        compare(name, options.sizes, options.rounds)


if __name__ == "__main__":
    main()
