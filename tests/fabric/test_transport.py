"""The libfabric transport, on providers that need no RDMA card.

The runtime's own tests also run over it; see `runtime.ranks`.
"""

import json
import re
import subprocess
import textwrap
from pathlib import Path

import pytest
from runtime.ranks import TRANSPORTS
from testbed import fabric, require

pytestmark = pytest.mark.usefixtures("libfabric")

HERE = Path(__file__).parent
TWO = ("-np", 2, "--oversubscribe", *TRANSPORTS["ofi"])
PRELUDE = """
import os, signal, sys, time
from mpi4py import MPI
comm = MPI.COMM_WORLD
assert comm.size == int(sys.argv[1])

def await_file(name):
    while not os.path.exists(name):
        time.sleep(0.01)
"""


def start(mpirun, text, *flags, size=2):
    mpirun.write("prog.py", PRELUDE + textwrap.dedent(text))
    return mpirun.start("-np", size, *TWO[2:], *flags, "prog.py", size)


def traffic(runner, *flags):
    job = runner.check("-np", 4, "--oversubscribe", *flags, HERE / "traffic.py")
    return job, json.loads(job.stdout)


@pytest.mark.parametrize("library", ["system", "current"])
def test_two_hosts_get_what_they_get_by_tcp(cluster, library):
    if library == "current" and not fabric.CURRENT_LIBRARY.exists():
        pytest.skip("needs conda-forge's libfabric, which .ci/peers installs with micromamba")
    preload = ("-x", f"LD_PRELOAD={fabric.CURRENT_LIBRARY}") * (library == "current")
    hosts = "--host", "node1:2,node2:2"
    _, plain = traffic(cluster, *hosts)
    job, found = traffic(cluster, *hosts, *fabric.BETWEEN_HOSTS, *preload)
    assert plain["transports"] == ["tcp"] * 4
    assert found == plain | {"transports": ["ofi"] * 4} and not job.stderr


@pytest.fixture
def awkward_provider(mpirun):
    """The flags that give a job awkward.c."""
    require("gcc")
    real = subprocess.check_output(["gcc", "-print-file-name=libfabric.so.1"], text=True).strip()
    flags = "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", f'-DREAL="{real}"'
    built = mpirun.command("gcc", *flags, HERE / "awkward.c", "-ldl", "-o", "libfabric.so.1").wait()
    assert built.returncode == 0, built
    return "-x", f"LD_LIBRARY_PATH={mpirun.directory}", "--mca", "fork_server", 0


def test_a_provider_that_takes_every_liberty(mpirun, awkward_provider):
    job, found = traffic(mpirun, *TRANSPORTS["ofi"], *awkward_provider)
    assert found["transports"] == ["ofi"] * 4
    reports = re.findall(r"(\d+) bytes written in place, (\d+) keys open", job.stderr)
    # Each rank sends nine buffers of 256 KiB. Its forked child reports too, before the last two.
    of_ranks = sorted((int(written), int(keys)) for written, keys in reports)[4:]
    assert len(of_ranks) == 4 and all(size > 9 << 18 and not keys for size, keys in of_ranks), job


def test_one_refused_ping_is_no_broken_connection(mpirun, awkward_provider):
    text = """
        import psutil
        sender, buffer = psutil.Process(comm.bcast(os.getpid(), 1)), bytearray(1 << 18)
        if comm.rank == 1:
            comm.Recv(bytearray(), 0)
            request = comm.Isend(buffer, 0)
            sender.suspend()
            request.Wait()
        else:
            request = comm.Irecv(buffer, 1)
            comm.Send(b"", 1)
            while sender.status() != "stopped":
                time.sleep(0.01)
            time.sleep(1.5)  # the open buffer has had its first ping
            open("refuse-a-ping", "w").close()
            while os.path.exists("refuse-a-ping") and not request.Test():
                time.sleep(0.01)
            sender.resume()
            request.Wait()
            time.sleep(6)
        comm.Barrier()
    """
    flags = "-x", "NEVER_BUSY=1", "--mca", "heartbeat_timeout", 2  # so the offer leaves at once
    job = start(mpirun, text, *awkward_provider, *flags).wait(30)
    assert job.returncode == 0, job


def test_an_exit_handler_in_c_from_before_init_can_communicate(mpirun):
    require("gcc")
    source = HERE.parent / "abi/programs/endings.c"
    built = mpirun.rte("cc", "-D_GNU_SOURCE", source, "-lm", "-o", "endings")
    assert built.returncode == 0, built
    job = mpirun.check(*TWO, "./endings", "at-exit", timeout=30)
    assert job.lines[:2] == ["finalized 2 at exit"] * 2 and not job.stderr


def test_spawned_ranks_are_reached(mpirun):
    text = """
        if parent := MPI.Comm.Get_parent():
            assert parent.bcast(None, 0) == bytes(1 << 20) and comm.allreduce(1) == 2
            parent.Disconnect()
        else:
            children = comm.Spawn(sys.executable, sys.argv, 2)
            children.bcast(bytes(1 << 20), MPI.PROC_NULL if comm.rank else MPI.ROOT)
            children.Disconnect()
    """
    job = start(mpirun, text).wait()
    assert job.returncode == 0 and not job.stderr, job


def test_a_deadlock_is_reported(mpirun):
    text = """
        comm.Sendrecv(bytes(1 << 20), 1 - comm.rank, recvbuf=bytearray(1 << 20))
        request = comm.Isend(bytes(1 << 20), 1 - comm.rank)
        comm.Probe()
        comm.Recv(bytearray(1 << 20))
        request.Wait()
        comm.Send(bytes(1 << 20), 1 - comm.rank)
    """
    job = start(mpirun, text).wait()
    assert job.returncode and "deadlock: every rank is blocked" in job.stderr, job


def test_a_rank_that_computes_is_reached_and_its_sends_go_on(mpirun):
    text = """
        if comm.rank == 0:
            for number in range(200):
                comm.Send(bytes([number]) * 60_000, 1)
            open("sent", "w").close()
            await_file("received")
        else:
            await_file("sent")
            for number in range(200):
                comm.Recv(buffer := bytearray(60_000))
                assert buffer == bytes([number]) * 60_000
            open("received", "w").close()
    """
    assert start(mpirun, text).wait().returncode == 0


def test_a_stopped_rank_holds_up_neither_other_peers_nor_an_interrupted_receive(mpirun):
    text = """
        import psutil
        stopped, size = psutil.Process(comm.bcast(os.getpid(), 1)), 1 << 20
        comm.alltoall([0] * 3)
        if comm.rank == 1:
            request = comm.Isend(b"1" * size, 0)
            stopped.suspend()
            request.Wait()
            for _ in range(500):
                comm.Recv(bytearray(60_000), 0)
        elif comm.rank == 2:
            comm.send(comm.recv(), 0)
        else:
            comm.Probe(1)
            while stopped.status() != "stopped":
                time.sleep(0.01)
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.1)
                comm.Recv(abandoned := bytearray(size), 1)
            except KeyboardInterrupt:
                sends = [comm.Isend(bytes(60_000), 1) for _ in range(500)]
            assert comm.sendrecv(b"2" * size, 2, source=2) == b"2" * size
            stopped.resume()
            comm.Recv(buffer := bytearray(size), 1)
            assert buffer == b"1" * size and not any(abandoned)
            MPI.Request.Waitall(sends)
    """
    job = start(mpirun, text, size=3).wait()
    assert job.returncode == 0, job


def test_a_rank_connects_only_to_those_that_it_talks_to(mpirun):
    text = """
        import psutil
        comm.sendrecv(None, comm.rank ^ 1)
        print(sum(bool(each.raddr) for each in psutil.Process().net_connections("tcp")))
        open(f"counted-{comm.rank}", "w").close()
        await_file(f"counted-{comm.rank ^ 1}")
    """
    job = start(mpirun, text, size=4).wait()
    # Two that call each other at once may still have both connections.
    assert len(job.lines) == 4 and set(job.lines) <= {"1", "2"}, job


def test_a_killed_rank_is_named_as_the_cause(mpirun):
    text = """
        for turn in range(100):
            request = comm.Isend(bytes(1 << 22), 1 - comm.rank)
            if comm.rank == 1 and turn == 3:
                os.kill(os.getpid(), signal.SIGKILL)
            comm.Recv(bytearray(1 << 22))
            request.Wait()
    """
    job = start(mpirun, text).wait()
    assert job.returncode == 128 + 9 and "rank 1" in job.stderr, job
    assert "lost its connection" not in job.stderr


def test_a_broken_connection_ends_the_job_with_the_reason(cluster):
    text = """
        import sys
        from mpi4py import MPI
        comm = MPI.COMM_WORLD
        comm.Barrier()
        if comm.rank == 0:
            print("connected", comm.size, flush=True)
            sys.stdin.readline()
        comm.bcast("the last message")
    """
    flags = "--host", "node1,node2", *fabric.BETWEEN_HOSTS, "--mca", "heartbeat_timeout", 3
    job = cluster.start(*flags, program=text, input=None).wait_for("connected 2")
    rule = f"ip saddr {cluster.address('node1')} meta l4proto tcp reject with tcp reset"
    with fabric.firewall(cluster, "node2", rule):
        job.type("\n")
        job.wait()
    assert job.returncode == 1 and "has lost its connection to rank" in job.stderr, job


def test_a_process_of_another_job_gets_no_answer(mpirun):
    text = """
        import json, subprocess
        from rte.mpi.base import pmi_session
        from rte.mpi.binding.core import process

        def greet_rank_1(secret):
            choice = {"fabric": True, "tcp": False, "is_asked": True}
            claim = {"choice": choice, "size": 3, "rank": 2, "secret": secret.hex(), "seconds": 2}
            contacts = {"1": {"rank": 1, "address": pmi_session.registry.get("rte-fabric-1")}}
            return subprocess.check_output(
                [sys.executable, "-m", "rte.mpi.environment.fabric_probe"],
                input=f"{json.dumps(claim)}\\n{json.dumps(contacts)}\\n",
                text=True,
            ).splitlines()[-1]

        if comm.rank == 0:
            print(greet_rank_1(process.me.job + bytes(32)))
            print(greet_rank_1(process.me.job + process.me.secret))
            comm.send("still here", 1)
        elif comm.rank == 1:
            assert comm.recv() == "still here"
    """
    job = start(mpirun, text, size=3).wait()
    assert job.returncode == 0 and job.stdout.splitlines() == ['["1"]', "[]"], job


def test_the_library_leaves_no_trace_on_signals_or_variables(mpirun):
    text = """
        import os
        def state():
            status = open("/proc/self/status").read().splitlines()
            caught = int(next(line for line in status if "SigCgt" in line).split()[1], 16)
            return caught % 2**31, {name for name in os.environ if name.startswith("FI_")}
        import mpi4py
        mpi4py.rc.initialize = False
        from mpi4py import MPI
        before = state()
        MPI.Init()
        print(MPI.COMM_WORLD.allreduce(1), state() == before)
        MPI.Finalize()
    """
    assert mpirun.check(*TWO, program=text).lines == ["2 True"] * 2
