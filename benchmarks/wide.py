"""Time every family of MPI calls on rte, Open MPI 5 and MPICH 5, in turns, and print the ratios.

Use a Python that has ``.[test]`` installed. Hosts are network namespaces, which need root.
The summary gives geometric means. A row is "behind" if it was slower in every round.
"""

import argparse
import json
import os
import shlex
import sys
import tempfile
import threading
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import contenders
import jobs
import ratios
from compare import ROOT, launch, make_cluster

PEERS = {"openmpi": contenders.open_mpi, "mpich": contenders.mpich}
ROW_TIME_LIMIT = 20


def run_until_failure(job, contender, cluster):
    """Return the seconds of each row that was done. One that failed or hung is last, with None."""
    times, row = {}, None
    with tempfile.TemporaryFile("w+") as errors:
        with launch(job, contender, cluster, errors) as process:
            while text := read_line(process):
                if text.startswith(b'{"row"'):
                    row, seconds = json.loads(text).values()
                    times[row] = seconds
        if process.returncode:
            errors.seek(0)
            said = errors.read()[-2000:]
            if not times:
                sys.exit(f"{shlex.join(process.args)}\nfailed:\n{said}")
            print(f"{contender.name} failed or hung in {row}\n{said}", file=sys.stderr)
            times[row] = None
    return times


def read_line(process):
    timer = threading.Timer(ROW_TIME_LIMIT, process.terminate)
    timer.start()
    try:
        return process.stdout.readline()
    finally:
        timer.cancel()


def run(job, contender, cluster, failed):
    """Return the seconds of each row. One that fails joins `failed`; a new job does the rest."""
    times = {}
    while True:
        rest = replace(job, arguments=(*job.arguments, *times, *failed))
        found = run_until_failure(rest, contender, cluster)
        times |= {row: seconds for row, seconds in found.items() if seconds}
        if None not in found.values():
            return times
        failed.add(list(found)[-1])


def measure(job, everyone, rounds, cluster):
    """Return the times of each row on each MPI: none, if it ever failed there."""
    times = defaultdict(lambda: {each.name: [] for each in everyone})
    failed = {each.name: set() for each in everyone}
    for turn in range(rounds):
        first = turn % len(everyone)
        for contender in everyone[first:] + everyone[:first]:
            for row, seconds in run(job, contender, cluster, failed[contender.name]).items():
                times[row][contender.name].append(seconds)
    for name, rows in failed.items():
        for row in rows:
            times[row][name] = []
    return times


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("pattern", nargs="?", default=".", help="a regular expression for the rows' names")
    add("--ranks", type=int, nargs="+", default=[], help="on one host (default: 2, 8, the cores)")
    add("--hosts", type=int, nargs="+", default=[], help="with a rank each (default: 2, as root)")
    add("--against", nargs="*", choices=PEERS, default=list(PEERS), help="the peers, or none")
    add("--rounds", type=int, default=3)
    add("--seconds", type=float, default=0.02, help="for each row in each round")
    add("--rte-flags", type=shlex.split, default=[], help="for our mpirun, as one word")
    add("--peers", type=Path, default=ROOT / ".venv-benchmarks", help="where to install")
    add("--json", type=Path, help="also write every time to this file, for plot_wide.py")
    options = parser.parse_args()
    if not options.ranks and not options.hosts:
        options.ranks = sorted({2, 8, max(len(os.sched_getaffinity(0)), 2)})
        options.hosts = [2] if os.geteuid() == 0 else []
    if min(options.ranks + options.hosts) < 2:
        parser.error("the rows need at least 2 ranks")
    return options


def main():
    options = parse()
    os.environ["OMP_NUM_THREADS"] = "1"  # or NumPy's threads would compete with the ranks
    everyone = [replace(contenders.rte(), own_cores=[])]  # with its default settings
    everyone += [PEERS[name](options.peers.resolve()) for name in options.against]
    measured = {}
    with ExitStack() as cleanup:
        directory = cleanup.enter_context(tempfile.TemporaryDirectory())
        cluster = make_cluster(max(options.hosts), cleanup) if options.hosts else None
        arguments = options.pattern, options.seconds, directory
        for unit, counts in (("ranks", options.ranks), ("hosts", options.hosts)):
            for count in counts:
                job = jobs.Job(
                    f"{count} {unit}", count, "rows", jobs.PROGRAMS / "wide", arguments,
                    hosts=unit == "hosts", rte_flags=options.rte_flags,
                )  # fmt: skip
                rows = measured[job.title] = measure(job, everyone, options.rounds, cluster)
                if not rows:
                    sys.exit(f"no row's name matches {options.pattern!r}")
                print(f"{job.title}\n\n{ratios.table_heading(each.name for each in everyone)}")
                print(*map(ratios.table_row, rows, rows.values()), "", sep="\n", flush=True)
    if options.against:
        print(ratios.summary(measured))
    if options.json:
        options.json.write_text(json.dumps(measured, indent=1))
    if not all(times["rte"] for rows in measured.values() for times in rows.values()):
        sys.exit("rte failed in some rows")


if __name__ == "__main__":
    main()
