"""Show how rte's time and memory grow with the job. The rows with several hosts need root."""

import subprocess
import time
from contextlib import ExitStack

import contenders
from compare import ROOT, environment_for, make_cluster
from jobs import PROGRAMS

[MPIRUN] = contenders.rte().launcher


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


print(
    "| Start, two Alltoalls, end | Time | Memory of a rank | Memory of mpirun |\n|---|---|---|---|"
)
for ranks in (51, 512):
    footprint(f"{ranks} ranks on one host", ["-n", ranks])
with ExitStack() as cleanup:
    cluster = make_cluster(128, cleanup)
    for hosts in (13, 128):
        footprint(f"{hosts} hosts", ["--host", ",".join(cluster.nodes[:hosts])], cluster)
print(flush=True)
subprocess.run([MPIRUN, "-n", "2", PROGRAMS / "backlog.py"], check=True)
