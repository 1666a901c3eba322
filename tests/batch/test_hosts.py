"""The embedded queue over a pool of hosts."""

from harness import wait_until

WHERE = """
import socket
from mpi4py import MPI
data = b"x" * (90 << 20) * (socket.gethostname() == "node2")
names = MPI.COMM_WORLD.gather(socket.gethostname())
if names:
    print(*names)
"""


def test_a_script_runs_on_its_first_host_and_its_mpirun_on_all(lab):
    lab.pool("node1 slots=2\nnode2 slots=2")
    lab.write("where.py", WHERE)
    lab.write("job.sh", "hostname; mpirun where.py; mpirun -n 1 ./hold.sh 9")
    job = lab.submit("-n", 3, "--nodes", 2, "job.sh")
    lab.await_begun(job)
    assert [rank["host"] for rank in lab.tasks("ps", job)[job]["ranks"]] == ["node1"]
    lab.release()
    task = lab.tasks("wait", job)[job]
    assert lab.lines(f"rte-{job}.out")[:2] == ["node1", "node1 node1 node2"]
    assert (task["status"], task["cause"]) == (9, "rank 0 on node1 exited with status 9")
    assert task["peak_memory_bytes"] > 90 << 20


def test_a_host_that_is_down_is_set_aside_and_taken_back(lab):
    lab.runner.env["OMPI_MCA_plm_timeout"] = "1.5"
    lab.pool("node1 slots=1\nnode2 slots=1")
    lab.runner.cut("node1")
    task = lab.result("hostname")
    assert (task["hosts"], task["status"], task["attempts"]) == (["node2"], 0, 1)

    both = lab.submit("--nodes", 2, "hostname")
    assert lab.tasks("queue")[both]["reason"] == "down: node1"
    lab.check("pool", "drain", "NODE2")
    lab.runner.heal("node1")
    wait_until(lambda: lab.tasks("queue")[both]["reason"] == "drained: node2", "node1 to return")
    lab.check("pool", "resume", "node2")
    lab.check("wait", both)
    assert sorted(lab.lines(f"rte-{both}.out")) == ["node1", "node2"]
    assert "Did you mean node2?" in lab.refuse("pool", "drain", "node22")
