"""What recording adds to one call of 8 bytes: ``python benchmarks/tracing.py``."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

MPIRUN = Path(sys.executable).parent / "mpirun"
PROGRAM = Path(__file__).parent / "programs" / "calls.py"
ROUNDS = 5


def run(*flags):
    command = [MPIRUN, "-np", "2", "--bind-to", "core", *flags, PROGRAM]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    return [pair for line in lines for pair in json.loads(line).items()]


def measure():
    """Each call's median seconds, without and with a trace. The two take turns."""
    times = defaultdict(lambda: ([], []))
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as directory:
            for is_traced, flags in enumerate([(), ("--trace", directory)]):
                for name, seconds in run(*flags):
                    times[name][is_traced].append(seconds)
    return {name: tuple(map(statistics.median, both)) for name, both in times.items()}


if __name__ == "__main__":
    print(f"{'µs a call':28}{'plain':>8}{'traced':>8}{'cost':>8}")
    for name, (plain, traced) in measure().items():
        print(f"{name:28}{1e6 * plain:8.2f}{1e6 * traced:8.2f}{1e6 * (traced - plain):8.2f}")
