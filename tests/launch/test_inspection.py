"""rte ps, rte stacks and rte kill."""

import json
import os
import signal
import socket

import psutil
import pytest
from harness import wait_until
from testbed import require

from rte.launcher.head.control import address_prefix

MIXED = """
    import ctypes, os, threading, time
    from mpi4py import MPI

    def stuck_in_c():
        lock = ctypes.create_string_buffer(64)
        for _ in range(2):
            ctypes.PyDLL(None).pthread_mutex_lock(lock)  # with the GIL, and deaf to signals

    def spin():
        while True:
            pass

    ballast = b"x" * (50 << 20) if MPI.COMM_WORLD.rank == 3 else None
    print(MPI.COMM_WORLD.rank, os.getpid())
    {1: stuck_in_c, 3: spin}.get(MPI.COMM_WORLD.rank, MPI.COMM_WORLD.Barrier)()
"""


def listed(mpirun, job):
    (found,) = json.loads(mpirun.rte("ps", "--json", job.pid).stdout)["jobs"]
    return found


@pytest.mark.parametrize("wrapper", [(), ("sh", "-c", "python $0; exit")], ids=["plain", "wrapped"])
def test_ps_stacks_and_kill(mpirun, wrapper):
    job = mpirun.start("-q", "-np", 5, *wrapper, program=MIXED)
    job.wait_for("\n", 5)
    waits = ["Barrier at prog.py:15", None, "Barrier at prog.py:15", None, "Barrier at prog.py:15"]
    wait_until(lambda: [r["waits_in"] for r in listed(mpirun, job)["ranks"]] == waits, "rest")
    entry = listed(mpirun, job)
    assert [f"{rank['rank']} {rank['pid']}" for rank in entry["ranks"]] == job.lines
    idle, _, _, busy, _ = entry["ranks"]
    assert busy["cpu_seconds"] > idle["cpu_seconds"]
    assert busy["memory_bytes"] > idle["memory_bytes"] + 40e6
    table = mpirun.rte("ps").stdout
    assert entry["id"] in table
    assert "Barrier at prog.py:15" in table

    stacks = mpirun.rte("stacks", entry["id"]).stdout
    titles = [line.partition(" (on ")[0] for line in stacks.splitlines() if line[0] != " "]
    assert titles[:2] == [
        "ranks 0,2,4 in Barrier at prog.py:15",
        "rank 1 in stuck_in_c at prog.py:7",
    ]
    assert titles[2].startswith("rank 3 in spin at prog.py:1")
    assert stacks.count("line 15, in <module>") == 3

    killed = mpirun.rte("kill", "--json", entry["id"])
    assert json.loads(killed.stdout)["id"] == entry["id"]
    assert job.returncode == 143
    job.wait()


def test_looking_sends_no_signal(mpirun):
    program = """
        import ctypes, os, signal, threading
        from mpi4py import MPI

        def größe_π():
            os.read(os.pipe()[0], 1)

        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            ctypes.CDLL(None).signal(number, ctypes.CDLL(None)._exit)
        threading.Thread(target=größe_π, daemon=True).start()
        print("up", MPI.COMM_WORLD.size, os.getpid()); input()
    """
    job = mpirun.start("-np", 2, "--stdin", "all", program=program, input=None).wait_for("\n", 2)
    assert [line.split()[1] for line in job.lines] == ["2", "2"]

    def stacks():
        return mpirun.rte("stacks", job.pid).stdout

    wait_until(lambda: stacks().startswith("ranks 0-1 in <module> at prog.py:10"), "the stacks")
    assert 'prog.py", line 5, in größe_π' in stacks()
    job.type("\n")
    assert job.wait().returncode == 0


def test_a_stopped_rank_shows_its_stack(mpirun):
    program = "import os; print(os.getpid()); os.kill(os.getpid(), 19)"
    job = mpirun.start("-np", 1, program=program).wait_for("\n")
    rank = psutil.Process(int(job.stdout))
    wait_until(lambda: rank.status() == "stopped", "the rank to stop")
    assert mpirun.rte("stacks", job.pid).stdout.startswith("rank 0 in <module> at prog.py:1")
    rank.resume()
    assert job.wait().returncode == 0


def test_stacks_does_no_harm_to_what_is_not_python(mpirun):
    mpirun.write("prog.py", "import os; os.execvp('cat', ['cat'])")
    job = mpirun.start("--stdin", "all", "-np", 1, "cat", ":", "-np", 1, "prog.py", input=None)
    job.type("before\n")
    job.wait_for("before", 2)
    assert mpirun.rte("stacks", job.pid).stdout.startswith("ranks 0-1 outside Python")
    job.type("after\n")
    job.process.stdin.close()
    assert (job.wait().returncode, job.stdout.count("after")) == (0, 2)


def test_a_suspended_job_is_listed_and_can_be_killed(mpirun):
    job = mpirun.start("-np", 1, "sh", "-c", "echo up; sleep 600").wait_for("up")
    job.signal(signal.SIGTSTP)
    wait_until(lambda: psutil.Process(job.pid).status() == "stopped", "mpirun to stop")
    assert listed(mpirun, job)["state"] == "suspended"
    assert mpirun.rte("kill", job.pid).returncode == 0
    assert job.wait().returncode == 143


def test_an_unknown_job_is_an_error(mpirun):
    for command in ("ps", "stacks", "kill"):
        result = mpirun.rte(command, "nonesuch")
        assert result.returncode == 1
        assert "you have no job" in result.stderr


def test_another_user_learns_nothing_and_cannot_join(mpirun):
    require(root=True)
    job = mpirun.start("-np", 1, "sh", "-c", "echo $RTE_REGISTRY; sleep 600").wait_for("\n")
    requests = {
        address_prefix() + listed(mpirun, job)["id"]: b"ps",
        job.lines[0]: b"cmd=rte_claim rank=0\n",
    }

    def reply(address, user):
        with socket.socket(socket.AF_UNIX) as connection:
            os.seteuid(user)
            try:
                connection.connect("\0" + address)
            finally:
                os.seteuid(0)
            try:
                connection.sendall(requests[address])
                return connection.recv(100)
            except ConnectionError:
                return b""

    assert [reply(address, user=65534) for address in requests] == [b"", b""]
    assert all(reply(address, user=0) for address in requests)


def test_the_stack_of_a_busy_rank_is_whole(mpirun):
    program = """
        import os
        from rte.base import python_layout
        from rte.launcher.daemon import stack_reader

        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)

        def terms():
            while True:
                yield fib(3)

        layout = python_layout.describe()
        if not (pid := os.fork()):
            sum(terms())
        memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        readings = [stack_reader.read(memory, layout) for _ in range(1000)]
        os.kill(pid, 9)
        print({frames[0][2] for (frames,) in filter(None, readings)})
    """
    assert mpirun.check("-np", 1, program=program).lines == ["{'<module>'}"]
