"""Time the way from a rank's kill to a shrunken communicator, beside Open MPI 5, on one host."""

import argparse
import os
import re
import statistics
import subprocess
from pathlib import Path

import contenders

PROGRAM = Path(__file__).resolve().parent / "programs/shrink.py"
PEERS = Path(__file__).resolve().parents[1] / ".venv-peers"
LONGEST_RUN = "10"  # seconds


def measure(contender, ranks):
    """Return the seconds, or None if it never got there."""
    cores = contender.own_cores if ranks <= os.cpu_count() else contender.shared_cores
    flags = *contender.one_host, *cores, "--with-ft", "ulfm", "--timeout", LONGEST_RUN
    words = *contender.launcher, *flags, "-n", str(ranks), contender.python, PROGRAM
    printed = subprocess.run(words, capture_output=True, text=True, check=False).stdout
    found = re.search(r"shrunk after (\S+)", printed)
    return float(found[1]) if found else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ranks", type=int, nargs="*", default=[2, 4, 16])
    parser.add_argument("--runs", type=int, default=9)
    options = parser.parse_args()
    rivals = contenders.rte(), contenders.open_mpi(PEERS)
    for ranks in options.ranks:
        runs = [[measure(each, ranks) for each in rivals] for _ in range(options.runs)]
        medians = []
        for contender, times in zip(rivals, zip(*runs, strict=True), strict=True):
            finished = [seconds for seconds in times if seconds is not None]
            medians.append(statistics.median(finished or [float("nan")]))
            share = f"{len(finished)} of {len(times)} runs recovered"
            print(f"{ranks:3} ranks  {contender.name:10} {1e3 * medians[-1]:8.2f} ms  {share}")
        print(f"{ranks:3} ranks  {'ratio':10} {medians[0] / medians[1]:8.2f}", flush=True)


if __name__ == "__main__":
    main()
