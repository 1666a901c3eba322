"""The embedded queue over a pool of hosts."""

import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from harness import wait_until

WHERE = """
import socket
from mpi4py import MPI
data = b"x" * ((90 << 20) * (socket.gethostname() == "node2"))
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


def test_the_tasks_of_a_host_share_one_login_until_there_is_no_work(lab):
    lab.pool("node1 slots=2")
    lab.write("prog.py", "import os\nprint(os.environ['SSH_CONNECTION'])")
    blocker = lab.submit("hold.sh")
    script = "echo $SSH_CONNECTION; head -c 3000000 /dev/zero"
    jobs = lab.submit("--array", "1-4", "sh", "-c", script), lab.submit("prog.py")
    logs = [Path(task["output"]).read_text() for task in lab.tasks("wait", *jobs).values()]
    assert len({log.partition("\n")[0] for log in logs}) == 1
    assert [log.count("\0") for log in logs] == [3_000_000] * 4 + [0]
    assert list(lab.tasks("ps")) == [blocker]
    lab.release()
    wait_until(lambda: not lab.links() and not lab.runner.pids("node1"), "the daemon to leave", 40)


def crash(lab, host):
    """All stop before any dies, or one could still report the death of another."""
    there = []
    for pid in lab.runner.pids(host):
        with suppress(psutil.NoSuchProcess):  # the script's commands come and go
            if "slurmstepd" not in (process := psutil.Process(pid)).name():
                there.append(process)
    lab.signal(there, signal.SIGSTOP)
    lab.signal(there, signal.SIGKILL)


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_job_that_loses_a_host_is_lost_and_its_retry_goes_elsewhere(lab, nodes):
    lab.pool("node[1-3] slots=4")
    lab.write("prog.py", "import os\nos.system('./hold.sh')")
    lab.check("pool", "drain", *["node2", "node3"][nodes - 1 :])
    lost, again = (lab.submit("--retries", n, "--nodes", nodes, "prog.py") for n in (0, 1))
    wait_until(lambda: len(lab.lines("begun")) == 2 * nodes, "both jobs", 60)
    lab.check("pool", "resume", "node2", "node3")
    crash(lab, "node1")
    task = lab.tasks("wait", lost)[lost]
    assert (task["state"], task["status"]) == ("lost", 125) and "node1" in task["cause"]

    wait_until(lambda: lab.lines("begun").count(again) == 2 * nodes, "the retry", 60)
    assert "down" not in lab.check("nodes")
    lab.check("requeue", again)  # it keeps off that host even when that is back
    wait_until(lambda: lab.lines("begun").count(again) == 3 * nodes, "its third run", 60)
    assert "node1" not in lab.tasks("queue")[again]["hosts"]


def test_on_slurm_too(lab, slurm):
    lab.write("prog.py", "import os\nos.system('./hold.sh')")
    words = ("--on", "slurm", "--nodes", 2, "--host", "node[1-3]", "prog.py")
    job = lab.submit("--retries", 1, *words)
    wait_until(lambda: len(lab.lines("begun")) == 2, "its ranks", 60)
    task = lab.tasks("queue")[job]
    crash(lab, victim := task["hosts"][1])
    wait_until(lambda: lab.tasks("status", job)[job]["reason"], "its requeue", 60)
    lab.release()
    slurm.start_requeued(task["slurm_id"])
    task = lab.tasks("wait", job)[job]
    assert (task["status"], task["attempts"]) == (0, 2) and victim not in task["hosts"]


def test_a_script_does_not_outlive_its_task_runner_on_another_host(lab):
    lab.pool("node1 slots=1")
    job = lab.submit("sh", "-c", "setsid sleep 600 & ./hold.sh")
    lab.await_begun(job)
    lab.signal(lab.task_runners(), signal.SIGSTOP)
    before = lab.job_processes()
    lab.signal(lab.managers() + lab.task_runners(), signal.SIGKILL)
    wait_until(lambda: not lab.job_processes(), "its processes to end")
    assert before and lab.run("wait", job).returncode == 125


def test_hosts_and_gpus_can_be_chosen(lab):
    lab.pool("node1 slots=2 gpus=2\nnode2 slots=2 gpus=1,3\nnode3 slots=2")
    show = ("sh", "-c", "echo $(hostname) $CUDA_VISIBLE_DEVICES; mpirun printenv WORLD_SIZE")
    lab.result("--exclude", "NODE1", "--gpus-per-rank", 1, "-n", 2, "--torch", *show)
    lab.result("--host", "node3", "--torch", "printenv", "RANK")
    assert lab.lines("rte-1.out") + lab.lines("rte-2.out") == ["node2 1,3", "2", "2", "0"]
    assert "never fit its 1 host" in lab.refuse("submit", "--host", "node3", "-n", 3, "true")
    assert "Did you mean node2?" in lab.refuse("submit", "--exclude", "node22", "true")
    hosts = lab.write("bad", "node1 gpus=two")
    assert "bad:1: 'gpus=two' names no GPUs" in lab.refuse("pool", "set", hosts)


@pytest.mark.parametrize(
    "command", ["mpirun --ship prog.py", "--ship prog.py", "--ship plain.sh", "ships.sh"]
)
def test_the_directory_is_shipped_to_hosts_that_lack_it(lab, command):
    lab.pool("node1 slots=1\nnode2 slots=1")
    lab.write("work/prog.py", "import socket\nopen(socket.gethostname(), 'w').write('was here')")
    lab.write("work/plain.sh", "mpirun prog.py")
    work = lab.write("work/ships.sh", "mpirun --ship prog.py").parent
    lab.runner.hide(work)
    task = lab.result("-n", 2, *command.split(), cwd=work)
    assert task["status"] == 0, lab.check("logs", 1)
    assert lab.lines("work/node1") == lab.lines("work/node2") == ["was here"]
