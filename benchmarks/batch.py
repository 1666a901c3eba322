"""Short jobs through the embedded queue and through Slurm, and `rte queue` on a long queue.

    python benchmarks/batch.py [--jobs 1000] [array] [separate] [mpirun] [pool] [listing]

Both schedulers get the same script, and two slots; in `pool`, five slots on three hosts other than
the one that submits. The time runs from the first submission until the last job has ended. Slurm
runs on the test bed, so this needs root.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from harness import BIN, wait_until
from testbed.cluster import Cluster
from testbed.slurm import Slurm

from rte.batch import submission, transitions
from rte.batch.store import Store

# The slots are those of the test bed's Slurm.
ONE_HOST = "localhost slots=2"
THREE_HOSTS = "node1 slots=2\nnode2 slots=2\nnode3 slots=1"
ONLY_NODE1 = "--nodelist=node1 --output=/dev/null"
# For each case: the job's script, and how each scheduler is given N such jobs.
LOOP = "for i in $(seq {n}); do {command}; done"
ARRAY = {
    "rte": "rte submit --array 1-{n} --output /dev/null job.sh",
    "Slurm": f"sbatch --array 1-{{n}} {ONLY_NODE1} job.sh",
}
SEPARATE = {
    "rte": LOOP.replace("{command}", "rte submit --output /dev/null job.sh"),
    "Slurm": LOOP.replace("{command}", f"sbatch {ONLY_NODE1} job.sh"),
}
POOL = ARRAY | {"Slurm": "sbatch --array 1-{n} --exclude=node4 --output=/dev/null job.sh"}
CASES = {
    "array": ("echo >>done", ARRAY, ONE_HOST),
    "separate": ("echo >>done", SEPARATE, ONE_HOST),
    "mpirun": ("mpirun -n 1 python -c 'from mpi4py import MPI' && echo >>done", ARRAY, ONE_HOST),
    "pool": ("echo >>done", POOL, THREE_HOSTS),
}


def throughput(cluster, slurm, case, scheduler, jobs):
    line, submitters, hosts = CASES[case]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.sh").write_text(f"#!/bin/sh\n{line}\n")
        Path(folder, "hosts").write_text(hosts)
        env = cluster.environment() | slurm.environment
        env |= {"RTE_STATE_DIR": folder, "PATH": f"{BIN}:{env['PATH']}"}

        def shell(command):
            words = [*cluster.enter("head", folder), "sh", "-ec", command]
            return subprocess.run(words, env=env, check=True, stdout=subprocess.PIPE).stdout

        shell("rte pool set hosts; touch done")
        began = time.monotonic()
        shell(submitters[scheduler].format(n=jobs))
        wait_until(lambda: Path(folder, "done").stat().st_size == jobs, "the jobs", 10 * jobs)
        seconds = time.monotonic() - began
        shell("rte wait")
        slurm.cancel_all()
    return jobs / seconds


def listing(jobs=10_000):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RTE_STATE_DIR"] = folder
        quietly = {"check": True, "stdout": subprocess.DEVNULL}
        subprocess.run([BIN / "rte", "pool", "drain", "localhost"], **quietly)
        with Store() as store, store.writing():  # in one go; with the pool drained, none will run
            request, program = submission.prepare(["true"], {})
            for number in range(jobs):
                named = request.replace(name=f"job{number}")
                transitions.add(store, named, transitions.describe(named, program, folder))
        for words in (["queue"], ["queue", "--json"]):
            times = []
            for _ in range(5):
                began = time.monotonic()
                subprocess.run([BIN / "rte", *words], **quietly)
                times.append(time.monotonic() - began)
            print(f"rte {' '.join(words)} with {jobs:,} jobs: {sorted(times)[2]:.2f} s")
        subprocess.run([BIN / "rte", "cancel", *map(str, range(1, jobs + 1))], **quietly)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "cases", nargs="*", help=f"of {', '.join(CASES)} and listing; all by default"
    )
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--slurm-jobs", type=int, help="fewer for Slurm, to save time")
    options = parser.parse_args()
    cases = options.cases or [*CASES, "listing"]
    if compared := [case for case in cases if case != "listing"]:
        with tempfile.TemporaryDirectory() as state, closing(Cluster(state, 4)) as cluster:
            slurm = Slurm(cluster)
            for case in compared:
                ours = throughput(cluster, slurm, case, "rte", options.jobs)
                count = options.slurm_jobs or options.jobs
                theirs = throughput(cluster, slurm, case, "Slurm", count)
                print(
                    f"{case}: rte {ours:.1f} jobs/s, Slurm {theirs:.1f}, {ours / theirs:.1f} times"
                )
    if "listing" in cases:
        listing()


if __name__ == "__main__":
    main()
