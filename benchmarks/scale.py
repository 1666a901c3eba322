"""Show how rte's time and memory grow with the job. The rows with several hosts need root."""

import argparse
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import contenders
from compare import ROOT, environment_for, make_cluster
from jobs import PROGRAMS

RTE = contenders.rte()
[MPIRUN] = RTE.launcher
STAR = ("--mca", "plm_rsh_no_tree_spawn", 1)


def footprint(title, flags, cluster=None):
    command = [MPIRUN, "--quiet", *map(str, flags), PROGRAMS / "footprint.py"]
    enter = cluster.enter("head", ROOT) if cluster else []
    began = time.perf_counter()
    memory = subprocess.check_output(
        [*enter, "sh", "-c", 'exec "$@" $$', "sh", *command],
        env=environment_for(cluster),
        text=True,
    )
    print(f"| {title} | {time.perf_counter() - began:.2f} s | {memory.strip()} |", flush=True)


def footprints(_):
    table("Start, two Alltoalls, end", "Time", "Memory of a rank", "Memory of mpirun")
    for ranks in (51, 512):
        footprint(f"{ranks} ranks on one host", ["-n", ranks])
    with ExitStack() as cleanup:
        cluster = make_cluster(128, cleanup)
        for hosts in (13, 128):
            footprint(f"{hosts} hosts", ["--host", ",".join(cluster.nodes[:hosts])], cluster)


def backlog(_):
    subprocess.run([MPIRUN, "-n", "2", PROGRAMS / "backlog.py"], check=True)


def head(options):
    """What mpirun and its own children use. The hosts' processes descend from their sshd."""
    table("Hosts", "Links", "Threads", "CPU time of mpirun", "Time")
    with ExitStack() as cleanup:
        cluster = make_cluster(options.hosts or 240, cleanup)
        for count, flags in ((32, ()), (len(cluster.nodes), ()), (len(cluster.nodes), STAR)):
            nodes = cluster.nodes[:count]
            words = [MPIRUN, *map(str, flags), "--host", ",".join(nodes), "sh", "-c", "echo; cat"]
            began = time.perf_counter()
            job = subprocess.Popen(
                [*cluster.enter("head", ROOT), *words],
                env=environment_for(cluster),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            assert job.stdout.read(len(nodes)) == b"\n" * len(nodes)
            threads = len(os.listdir(f"/proc/{job.pid}/task"))
            links = len(cluster.on("head", "ss", "-Htn", "state", "established").splitlines())
            job.stdin.close()
            _, status, used = os.wait4(job.pid, 0)
            assert status == 0
            times = used.ru_utime + used.ru_stime, time.perf_counter() - began
            title = f"{len(nodes)}, with no tree" if flags else len(nodes)
            row(title, links, threads, *(f"{seconds:.2f} s" for seconds in times))


def peers(options):
    """Each starts a rank on each host, which calls Init, Barrier and Finalize."""
    everyone = RTE, *contenders.peers(options.peers)
    with ExitStack() as cleanup:
        cluster = make_cluster(options.hosts or 128, cleanup)
        # A virtual machine's first use of so much memory is slow, whoever makes it.
        whole_job(RTE, cluster, options.limit)
        rounds = [
            [whole_job(each, cluster, options.limit) for each in everyone]
            for _ in range(options.rounds)
        ]
    table("MPI", *(f"Whole job, round {number + 1}" for number in range(options.rounds)))
    for each, *results in zip(everyone, *rounds, strict=True):
        row(each.name, *results)


def whole_job(contender, cluster, limit):
    program = "from mpi4py import MPI; MPI.COMM_WORLD.Barrier(); print(MPI.COMM_WORLD.size)"
    count = len(cluster.nodes)
    hosts = (contender.host_flag, ",".join(cluster.nodes), "-n", str(count))
    words = [*contender.launcher, *contender.many_hosts, *hosts, contender.python, "-c", program]
    began = time.perf_counter()
    job = subprocess.run(
        [*cluster.enter("head", ROOT), "timeout", "-k5", str(limit), *words],
        env=environment_for(cluster),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    )
    seconds = time.perf_counter() - began
    cluster.reset()
    if job.returncode:
        return f"status {job.returncode} at {seconds:.0f} s"
    assert job.stdout.replace(str(count), "").isspace() and job.stdout.count(str(count)) == count
    return f"{seconds:.2f} s"


def stand_ins(options):
    hosts, each = options.hosts or 4096, 64
    script = Path(__file__).with_name("stand_in_hosts.py")
    counts = json.loads(subprocess.check_output([sys.executable, script, str(hosts), str(each)]))
    table(f"{hosts:,} stand-in hosts of {each} ranks", "")
    for name, count in counts.items():
        row(name, f"{count:,}")
    after_init, later = rank_memory(hosts, each)
    row("MiB of rte's own in a rank, after Init", f"{after_init:.1f}")
    row("With 13 more communicators and 12 plans", f"{later:.1f}")


def rank_memory(hosts, each):
    """Be the launcher of one real rank, which has its host to itself, in a world of that size."""
    values = {"PMI_process_mapping": f"(vector,(0,1,1),(1,{hosts},{each}))"}
    ours, theirs = socket.socketpair()
    variables = {"PMI_FD": theirs.fileno(), "PMI_RANK": 0, "PMI_SIZE": 1 + hosts * each}
    with theirs:
        rank = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("one_of_many.py")],
            env=os.environ | {name: str(value) for name, value in variables.items()},
            pass_fds=[theirs.fileno()],
            stdout=subprocess.PIPE,
        )
    for line in ours.makefile():
        request = dict(word.split("=", 1) for word in line.split())
        if "value" in request:
            values[request["key"]] = request["value"]
        value = values.get(request.get("key"), "none")
        ours.sendall(f"cmd=reply rc=0 kvsname=job value={value}\n".encode())
    return [int(kibibytes) / 1024 for kibibytes in rank.communicate()[0].split()]


def table(*titles):
    print()
    row(*titles)
    print("|---" * len(titles) + "|")


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (footprints, backlog, head, peers, stand_ins)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}")
    parser.add_argument("--hosts", type=int, help="in place of each part's own number")
    parser.add_argument("--rounds", type=int, default=2, help="of the part `peers`")
    parser.add_argument("--limit", type=int, default=300, help="seconds that each MPI may take")
    parser.add_argument(
        "--peers", type=Path, default=ROOT / ".venv-benchmarks", help="where to install"
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    for name in options.parts or parts:
        parts[name](options)
