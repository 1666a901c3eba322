"""The cost of each MPI's software over libfabric, beside that of fi_pingpong.

All use the same libfabric, that of MPICH's wheel, and its tcp provider, on one test-bed host.
It needs root, a Python that has ``.[test]`` installed, and Debian's libfabric-bin.
"""

import argparse
import json
import os
import subprocess
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import contenders
from compare import environment_for, make_cluster
from jobs import KIB, MIB, PROGRAMS
from ratios import duration, heading, line, ratio

HERE = Path(__file__).resolve().parent
PING_PONGS = {"8 B": (8, 20_000), "64 KiB": (64 * KIB, 4000), "4 MiB": (4 * MIB, 100)}
STREAMS = (8, MIB)
CONTROL_PORT = "sport = 47592"  # fi_pingpong's
FLAGS = {  # they keep each MPI off shared memory
    "rte": ["--mca", "btl", "ofi,self"],
    "Open MPI 5": [
        *("--mca", "pml", "cm", "--mca", "mtl", "ofi", "--mca", "btl", "self"),
        *("--mca", "mtl_ofi_provider_include", "tcp"),
    ],
    "MPICH 5": ["-genv", "MPIR_CVAR_CH4_NETMOD", "ofi", "-genv", "MPIR_CVAR_NOLOCAL", "1"],
}


def run_mpi(contender, cluster, environment):
    """Return each row's seconds."""
    rows = {}
    launcher = [word for word in contender.launcher if word not in ("--mca", "pml", "ob1")]
    for program, sizes in (
        (PROGRAMS / "pingpong.py", [size for size, _ in PING_PONGS.values()]),
        (HERE / "stream.py", STREAMS),
    ):
        words = [*launcher, "-n", 2, *contender.own_cores, *FLAGS[contender.name], contender.python]
        command = list(map(str, [*cluster.enter("head"), *words, program, *sizes]))
        output = subprocess.check_output(command, env=environment, timeout=120, text=True)
        for row in output.splitlines():
            rows |= json.loads(row)
    return rows


def run_fi_pingpong(size, turns, cluster, environment):
    cores = sorted(os.sched_getaffinity(0))

    def start(core, *server):
        words = (
            "taskset",
            "-c",
            core,
            "fi_pingpong",
            "-p",
            "tcp",
            "-e",
            "rdm",
            "-S",
            size,
            "-I",
            turns,
        )
        command = list(map(str, [*cluster.enter("head"), "timeout", 60, *words, *server]))
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)

    with start(cores[0]) as server:
        while server.poll() is None and not cluster.on("head", "ss", "-Hlt", CONTROL_PORT):
            time.sleep(0.01)
        with start(cores[1], "127.0.0.1") as client:
            columns, values = map(str.split, client.stdout.read().splitlines())
    return float(values[columns.index("usec/xfer")]) / 1e6


def measure(everyone, rounds, cluster, environment):
    """Return each row's times on each MPI, and those of fi_pingpong."""
    times, floors = defaultdict(lambda: {each.name: [] for each in everyone}), defaultdict(list)
    for turn in range(rounds):
        first = turn % len(everyone)
        for contender in everyone[first:] + everyone[:first]:
            for row, seconds in run_mpi(contender, cluster, environment).items():
                times[row][contender.name].append(seconds)
        for label, (size, turns) in PING_PONGS.items():
            floors[f"ping-pong {label}"].append(run_fi_pingpong(size, turns, cluster, environment))
    return times, floors


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--peers", type=Path, default=HERE.parent / ".venv-benchmarks", help="where to install"
    )
    options = parser.parse_args()
    peers = options.peers.resolve()
    everyone = [contenders.rte(), contenders.open_mpi(peers), contenders.mpich(peers)]
    with ExitStack() as cleanup:
        cluster = make_cluster(1, cleanup)
        environment = environment_for(cluster) | {
            "LD_PRELOAD": str(peers / "mpich/lib/mpich/libfabric.so.1"),
            "FI_PROVIDER": "tcp",
            "PYTHONPATH": str(PROGRAMS),
        }
        times, floors = measure(everyone, options.rounds, cluster, environment)

    names = [each.name for each in everyone]
    print(heading("Work", *names, "fi_pingpong", "rte / best peer", "rte / fi_pingpong"))
    for row, by_name in times.items():
        floor = floors[row]
        cells = [duration(median(each)) if each else "" for each in (*by_name.values(), floor)]
        ratios = ratio(by_name), ratio({"rte": by_name["rte"], "fi_pingpong": floor})
        print(line(row, *cells, *(str(each or "") for each in ratios)))


if __name__ == "__main__":
    main()
