"""What recording adds to a call, and sampling to a step: ``python benchmarks/tracing.py``."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

MPIRUN = Path(sys.executable).parent / "mpirun"
PROGRAMS = Path(__file__).parent / "programs"
ROUNDS = 5


def run(program, ranks, *flags):
    command = [MPIRUN, "-np", str(ranks), "--bind-to", "core", *flags, PROGRAMS / program]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    return [pair for line in lines for pair in json.loads(line).items()]


def measure(ranks):
    """Each call's median seconds, without and with a trace. The two take turns."""
    times = defaultdict(lambda: ([], []))
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as directory:
            for is_traced, flags in enumerate([(), ("--trace", directory)]):
                for name, seconds in run("calls.py", ranks, *flags):
                    times[name][is_traced].append(seconds)
    return {name: tuple(map(statistics.median, both)) for name, both in times.items()}


def show(ranks, rows):
    for name, (plain, traced) in rows:
        figures = "".join(f"{1e6 * each:8.2f}" for each in (plain, traced, traced - plain))
        print(f"{name:28}{ranks:6}{figures}", flush=True)


if __name__ == "__main__":
    print(f"{'µs':28}{'ranks':>6}{'plain':>8}{'traced':>8}{'cost':>8}")
    for ranks in 1, 2:  # a rank that is alone sends to itself
        show(ranks, measure(ranks).items())
    with tempfile.TemporaryDirectory() as directory:
        show(2, run("steps.py", 2, "--trace", directory))
