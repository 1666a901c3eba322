"""A job is held to the memory that it asked for, and to nothing that only looks like memory."""

import sys

import pytest

from rte.launcher import hostinfo

GREEDY = """
import socket, sys, time
data = b"x" * ((200 << 20) * (sys.argv[1] in ("anywhere", socket.gethostname())))
time.sleep(600)
"""
# Five processes have the same 40 MiB, and a file of 120 MiB is written and mapped.
MODEST = """
import mmap, os, time
shared = b"x" * (40 << 20)
with open("large", "w+b") as file:
    for _ in range(120):
        file.write(bytes(1 << 20))
    file.flush()
    os.fsync(file)
    mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
mapped.find(b"x")
is_child = not all(os.fork() for _ in range(4))
time.sleep(1)
if is_child:
    os._exit(0)
"""


def assert_stopped(queue, task, mib, host):
    cause = f"it used more than the {mib} MiB of memory that it asked for on {host}"
    assert (task["state"], task["status"], task["cause"]) == ("failed", 137, cause)
    assert cause in queue.check("logs", task["id"])


def test_on_this_host(queue):
    queue.write("greedy.py", GREEDY)
    task = queue.result("--mem-per-rank", "50M", "sh", "-c", f"{sys.executable} greedy.py anywhere")
    assert_stopped(queue, task, 50, queue.host)
    assert not queue.job_processes()


def test_shared_pages_count_once_and_files_not_at_all(queue):
    task = queue.result("--mem-per-rank", "110M", queue.write("modest.py", MODEST))
    assert task["state"] == "completed", task


@pytest.mark.parametrize("nodes", [1, 2])
def test_on_the_pools_other_hosts(lab, nodes):
    lab.pool("node1 slots=2\nnode2 slots=2")
    words = ("--nodes", nodes, "-n", 2, "--mem-per-rank", "90M", lab.write("greedy.py", GREEDY))
    assert_stopped(lab, lab.result(*words, f"node{nodes}"), 180 // nodes, f"node{nodes}")


@pytest.mark.parametrize(
    ("options", "step"),
    [("-N2 --ntasks-per-node=4", "srun -N1 -n1 -w node2"), ("--exclusive", "")],
)
def test_a_slurm_script_has_the_memory_of_all_its_cpus(lab, options, step):
    lab.pool("node[1-2] slots=4")
    program = "import time; data = b'x' * (70 << 20); time.sleep(1)"
    script = (
        f'#!/bin/sh\n#SBATCH {options} --mem-per-cpu=40\n{step} {sys.executable} -c "{program}"'
    )
    task = lab.result(lab.write("job.sh", script))
    assert task["state"] == "completed", task


def test_on_a_slurm_that_does_not_enforce_it(lab, gpu_slurm):
    words = ("--nodes", 2, "--mem-per-rank", "100M", lab.write("greedy.py", GREEDY), "node2")
    assert_stopped(lab, lab.result("--on", "slurm", *words), 100, "node2")


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/a/b", {"a/memory.max": "4096", "a/b/memory.max": "max"}),
        ("4:memory:/a\n3:cpu:/", {"memory/a/memory.limit_in_bytes": "4096"}),
    ],
)
def test_a_hosts_memory_is_within_its_cgroups(tmp_path, membership, limits):
    for name, text in (limits | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert hostinfo.read_memory_limit(f"{tmp_path}/membership", str(tmp_path)) == 4096
