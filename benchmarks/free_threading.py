"""Threads that compute in Python and call MPI, with and without the GIL.

    python3.14t benchmarks/free_threading.py PYTHON_WITH_GIL PEERS_DIRECTORY

Both Pythons need rte. The other MPIs are installed for the free-threaded one, in the directory.
"""

import json
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import contenders

PROGRAM = Path(__file__).parent / "programs" / "threaded.py"
ROUNDS = 3


def commands(python_with_gil, directory):
    """Threads need more than one core, so no rank is bound."""
    found = {}
    for name, python in ("rte", Path(sys.executable)), ("rte, GIL", python_with_gil):
        found[name] = [python.with_name("mpirun"), "--bind-to", "none"], python
    for peer in contenders.open_mpi(directory), contenders.mpich(directory):
        found[peer.name] = [*peer.launcher, *peer.one_host, *peer.shared_cores], peer.python
    return found


def measure(ways, ranks):
    times = defaultdict(lambda: defaultdict(list))
    for _ in range(ROUNDS):
        for name, (launcher, python) in ways.items():
            command = [*launcher, "-np", str(ranks), python, PROGRAM]
            output = subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=120).stdout
            for line in output.splitlines():
                ((row, seconds),) = json.loads(line).items()
                times[row][name].append(seconds)
    return times


if __name__ == "__main__":
    if len(sys.argv) != 3 or "t" not in sys.abiflags:
        sys.exit(__doc__)
    ways = commands(*map(Path, sys.argv[1:]))
    print(f"{'µs a step':28}{'ranks':>6}" + "".join(f"{name:>12}" for name in ways))
    for ranks in 1, 2:
        for row, times in measure(ways, ranks).items():
            figures = "".join(f"{1e6 * statistics.median(times[name]):12.1f}" for name in ways)
            print(f"{row:28}{ranks:6}{figures}")
