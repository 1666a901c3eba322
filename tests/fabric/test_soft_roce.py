"""The verbs provider on a real RDMA device, the kernel's soft RoCE. It runs only with SOAK=full.

The machine is slow to boot, so this file is also the program that runs all the jobs in it.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

TRAFFIC = Path(__file__).with_name("traffic.py")
COUNTERS = Path("/sys/class/infiniband/rxe0/ports/1/hw_counters")
BIN = Path(sys.executable).parent
LARGEST_PACKET = 4096  # of RoCE
LEAST_SENT = 12 << 20  # by traffic.py between its hosts
TINY_SENDS = 4 * 600  # in its backlog
KILLED = """
import os, signal
from mpi4py import MPI
comm, buffer = MPI.COMM_WORLD, bytearray(1 << 18)
for turn in range(100):
    request = comm.Isend(bytes(buffer), comm.rank ^ 2)
    if comm.rank == 3 and turn == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    comm.Recv(buffer, comm.rank ^ 2)
    request.Wait()
"""


def test_jobs_use_verbs(cluster):
    from testbed import fabric, machine

    libraries = [fabric.CURRENT_LIBRARY] * fabric.CURRENT_LIBRARY.exists()
    session = fabric.start_with_soft_roce(cluster, sys.executable, __file__, *libraries).wait(3000)
    print(session.stdout)
    assert machine.succeeded(session)
    jobs = dict(json.loads(line) for line in session.stdout.splitlines() if line.startswith('["'))

    cluster.write("hosts", "node1 slots=2\nnode2 slots=2\n")
    plain = json.loads(cluster.check("-np", 4, "--hostfile", "hosts", TRAFFIC).stdout)
    assert plain["transports"] == ["tcp"] * 4

    for name in ["default", "8 MiB locked", *["current library"] * len(libraries)]:
        job = jobs[name]
        assert job["status"] == 0 and not job["stderr"], job
        assert json.loads(job["stdout"]) == plain | {"transports": ["ofi"] * 4}
        assert job["packets"] * LARGEST_PACKET > LEAST_SENT > 100 * job["loopback bytes"], job
    # A send of 16 KiB makes at most five packets, so only writes in place explain the rest.
    job = jobs["default"]
    assert job["packets"] - TINY_SENDS > 5 * (job["sends"] - TINY_SENDS), job

    job = jobs["64 KiB locked"]
    assert json.loads(job["stdout"]) == plain and job["packets"] == 0, job
    assert job["stderr"].count("\n") == 1 and "uses TCP: 'ulimit -l' is 64 KiB" in job["stderr"]

    job = jobs["killed"]
    assert job["status"] == 128 + 9 and "rank 3" in job["stderr"] and job["packets"], job
    assert "lost its connection" not in job["stderr"] and not job["left behind"]

    for host in json.loads(jobs["check"]["stdout"])["hosts"]:
        assert host["fabric"] == "verbs;ofi_rxm on rxe0" and host["fabric_reached"] == 1, host


def counters():
    return {
        "packets": int((COUNTERS / "sent_pkts").read_text()),
        "sends": int((COUNTERS / "rdma_sends").read_text()),
        "loopback bytes": int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text()),
    }


def programs():
    """Kernel threads have no command line."""
    return {path.parent.name for path in Path("/proc").glob("[0-9]*/cmdline") if path.read_bytes()}


def run(name, *command):
    before, running = counters(), programs()
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    job = {"status": done.returncode, "stdout": done.stdout, "stderr": done.stderr}
    job |= {counter: value - before[counter] for counter, value in counters().items()}
    print(json.dumps([name, job | {"left behind": sorted(programs() - running)}]), flush=True)


def run_jobs(*libraries):
    os.chdir("/run")
    Path("hosts").write_text("a slots=2\nb slots=2\n")
    Path("killed.py").write_text(KILLED)
    os.environ |= {"OMPI_MCA_plm": "local", "OMPI_MCA_plm_timeout": "300"}
    os.environ |= {"OMPI_MCA_init_warning": "0", "OMPI_MCA_heartbeat_timeout": "100"}
    mpirun = "timeout", "500", BIN / "mpirun", "-np", "4", "--hostfile", "hosts"
    run("default", *mpirun, TRAFFIC)
    run("killed", *mpirun, "killed.py")
    for name, limit in ("8 MiB locked", 8 << 20), ("64 KiB locked", 64 << 10):
        limited = "prlimit", f"--memlock={limit}", "setpriv", "--bounding-set=-ipc_lock"
        run(name, *limited, *mpirun, TRAFFIC)
    for library in libraries:
        run("current library", *mpirun, "-x", f"LD_PRELOAD={library}", TRAFFIC)
    run("check", BIN / "rte", "check", "--json", "--hostfile", "hosts")


if __name__ == "__main__":
    run_jobs(*sys.argv[1:])
else:
    import pytest

    pytestmark = [
        pytest.mark.timeout(3100),
        pytest.mark.skipif(os.environ.get("SOAK") != "full", reason="slow; set SOAK=full"),
    ]
