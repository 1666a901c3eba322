"""Run the same mpi4py programs on rte, Open MPI and MPICH, in turns, and print the ratios.

Use a Python that has ``.[test]`` installed. The sets with several hosts need root.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import contenders
import jobs
import limits
from ratios import duration, table_heading, table_row

ROOT = Path(__file__).resolve().parent.parent
SKEWING = ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")
TIME_LIMIT = 300


def command_for(job, contender, cluster):
    if job.hosts:
        placement = [
            contender.host_flag,
            ",".join(cluster.nodes[: job.ranks]),
            *contender.many_hosts,
        ]
    elif job.ranks <= len(os.sched_getaffinity(0)):
        placement = contender.one_host + contender.own_cores
    else:
        placement = contender.one_host + contender.shared_cores
    return [
        *(cluster.enter("head", ROOT) if job.hosts else []),
        *(
            "timeout",
            "--kill-after=5",
            TIME_LIMIT,
            *contender.launcher,
            "-n",
            job.ranks,
            *placement,
        ),
        *(job.rte_flags if contender.name == "rte" else []),
        *(contender.python, job.program, *job.arguments),
    ]


def environment_for(cluster):
    inherited = cluster.environment() if cluster else os.environ
    return {name: value for name, value in inherited.items() if name not in SKEWING}


def launch(job, contender, cluster, errors):
    return subprocess.Popen(
        list(map(str, command_for(job, contender, cluster))),
        env=environment_for(cluster if job.hosts else None),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=errors,
    )


def run(job, contender, cluster):
    """Return each row's seconds, and the result, which must be the same on every MPI."""
    with tempfile.TemporaryFile() as errors:
        began = time.perf_counter()
        with launch(job, contender, cluster, errors) as process:
            start = process.stdout.read(1 << 16).decode()
            rest = sum(map(len, iter(lambda: process.stdout.read1(1 << 20), b"")))
        seconds = time.perf_counter() - began
        if process.returncode:
            errors.seek(0)
            sys.exit(f"{' '.join(process.args)}\nfailed:\n{start}{errors.read().decode()}")
    lines = start.splitlines()
    if job.timed == "whole":
        return {job.title: seconds}, f"{len(start) + rest} bytes" if rest else start
    if job.timed == "inside":
        return {job.title: float(lines[-1].split()[-2])}, lines[0]
    return {name: time for line in lines for name, time in json.loads(line).items()}, len(lines)


def measure(job, everyone, rounds, cluster):
    """Return the times of each row on each MPI. A different one goes first in each round."""
    times, results = defaultdict(lambda: defaultdict(list)), {}
    where = f"{job.ranks} {'hosts' if job.hosts else 'ranks'}"
    for turn in range(rounds):
        first = turn % len(everyone)
        for contender in everyone[first:] + everyone[:first]:
            rows, results[contender.name] = run(job, contender, cluster)
            for row, seconds in rows.items():
                times[f"{row}, {where}"][contender.name].append(seconds)
        if len(set(results.values())) > 1:
            sys.exit(f"{job.program.name} gave different results: {results}")
    return times


def make_cluster(hosts, cleanup):
    sys.path.append(str(ROOT / "tests"))
    from testbed import Cluster

    cluster = Cluster(cleanup.enter_context(tempfile.TemporaryDirectory()), hosts)
    cleanup.callback(cluster.close)
    return cluster


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sets", nargs="*", metavar="SET", default=jobs.QUICK,
        help=f"all, or any of {', '.join(jobs.SETS)} (default: {' '.join(jobs.QUICK)})",
    )  # fmt: skip
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--peers", type=Path, default=ROOT / ".venv-benchmarks", help="where to install"
    )
    parser.add_argument("--json", type=Path, help="also write every time to this file")
    options = parser.parse_args()
    names = list(jobs.SETS) if options.sets == ["all"] else options.sets
    if unknown := set(names) - set(jobs.SETS):
        parser.error(f"no set is called {', '.join(unknown)}; see --help")

    chosen = [job for name in names for job in jobs.SETS[name]]
    everyone = [contenders.rte(), *contenders.peers(options.peers.resolve())]
    print(table_heading(each.name for each in everyone))
    measured = {}
    with ExitStack() as cleanup:
        hosts = max((job.ranks for job in chosen if job.hosts), default=0)
        cluster = make_cluster(hosts, cleanup) if hosts else None
        for job in chosen:
            for row, times in measure(job, everyone, options.rounds, cluster).items():
                print(table_row(row, times), flush=True)
                measured[row] = times
    print("\nLimits:", "; ".join(f"{name} {duration(time)}" for name, time in limits.measure()))
    if options.json:
        options.json.write_text(json.dumps(measured, indent=1))


if __name__ == "__main__":
    main()
