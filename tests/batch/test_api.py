"""rte.run and rte.submit."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from harness import wait_until

import rte


class OwnError(Exception):
    pass


def share(scale):
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    print("unfinished line", end="")
    return comm.size, comm.allreduce(comm.rank), numpy.full(300_000, comm.rank * scale)


def one_fails():
    from mpi4py import MPI

    if MPI.COMM_WORLD.rank == 1:
        raise OwnError("of rank one")
    MPI.COMM_WORLD.barrier()


def test_a_function_from_a_thread(capsys):
    handlers = [signal.getsignal(number) for number in range(1, 32)]
    with ThreadPoolExecutor() as threads:
        values = threads.submit(rte.run, share, args=[2], np=3).result()
    assert [(size, total, data.mean()) for size, total, data in values] == [
        (3, 3, 0),
        (3, 3, 2),
        (3, 3, 4),
    ]
    assert capsys.readouterr().out.replace("\n", "") == "unfinished line" * 3
    assert handlers == [signal.getsignal(number) for number in range(1, 32)]


def test_a_ranks_own_exception():
    with pytest.raises(OwnError, match="of rank one") as raised:
        rte.run(one_fails, np=2)
    assert "on rank 1" in str(raised.value.__cause__) and "in one_fails" in str(
        raised.value.__cause__
    )
    with pytest.raises(rte.JobError, match=r"rank 0 .* SIGKILL") as killed:
        rte.run(lambda: os.kill(os.getpid(), signal.SIGKILL), np=1)
    assert killed.value.status == 137


def test_a_function_is_restarted():
    def third_time_lucky():
        if (attempt := int(os.environ["RTE_RESTART_COUNT"])) < 2:
            raise OwnError(attempt)
        return os.environ["PMI_SIZE"]

    assert rte.run(third_time_lucky, np=2, flags=["--max-restarts", 2]) == ["2", "2"]
    with pytest.raises(OwnError, match="1"):
        rte.run(third_time_lucky, np=2, flags=["--max-restarts", 1])


def test_a_program(api):
    api.write(
        "prog.py",
        "import os, sys\nprint(os.environ['PMI_SIZE'], os.environ['A'])\n1 / len(sys.argv[1:])",
    )
    assert rte.run(["prog.py", 1], np=2, env={"A": "b"}) == rte.Result(0, "2 b\n" * 2, "")
    with pytest.raises(rte.JobError, match=r"(?s)^rank 0 .*ZeroDivisionError") as raised:
        rte.run(["prog.py"], np=1, env={"A": "c"})
    assert raised.value.result.stdout == "1 c\n"
    with pytest.raises(rte.JobError, match="cannot read the hostfile"):
        rte.run(["prog.py"], hostfile="absent")


def test_values_of_the_wrong_kind(api):
    assert rte.run(["printenv", "A"], np=1, env={"A": 7}).stdout == "7\n"
    for mistake in (
        lambda: rte.run("prog.py"),
        lambda: rte.run(["echo"], args="abc"),
        lambda: rte.run(print, args="abc"),
        lambda: rte.submit(print),
    ):
        with pytest.raises(TypeError, match="must be a list"):
            mistake()
    with pytest.raises(TypeError, match="must be a range"):
        rte.submit(["true"], array=100)


def test_a_queued_launch_raises_only_its_first_cause(api):
    with pytest.raises(rte.JobError, match=r"^rank 0 on \S+ exited with status 3\.$"):
        rte.run(["sh", "-c", "echo noise >&2; exit 3"], np=1, flags=["--queue"])
    with pytest.raises(rte.JobError, match=r"^the job can never fit"):
        rte.run(["true"], np=100_000, flags=["--queue"])


def test_a_queued_launch_ends_with_its_caller(queue):
    def caller():
        code = "import rte; rte.run(['sh', '-c', 'echo napping; sleep 600'], flags=['--queue'])"
        return queue.runner.command(sys.executable, "-c", code)

    running = caller().wait_for("napping")
    waiting = caller().wait_for("job 2 is waiting")
    waiting.signal(signal.SIGKILL)
    assert queue.tasks("wait", 2)["2"]["state"] == "cancelled"
    running.signal(signal.SIGKILL)
    assert queue.tasks("wait", 1)["1"]["status"] == 143


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["INT", "KILL"])
def test_ranks_end_with_their_caller(mpirun, number):
    code = "import rte, signal, time; signal.signal(2, signal.default_int_handler)\n"
    code += "rte.run(lambda: print('napping') or time.sleep(600), np=2)"
    caller = mpirun.command(sys.executable, "-c", code).wait_for("napping", count=2)
    caller.signal(number)
    caller.wait(linger=10 * (number == signal.SIGKILL))


def test_a_function_on_other_hosts(cluster):
    code = "import rte, socket; print(rte.run(socket.gethostname, hosts=['node2', 'node1']))"
    assert (
        cluster.command(sys.executable, "-c", code).wait(linger=5).stdout == "['node2', 'node1']\n"
    )


def test_submit(api):
    held = rte.submit(["hold.sh"], time=600)
    wait_until(lambda: held.state() == "running", "the job")
    with pytest.raises(TimeoutError):
        held.wait(0.05)
    rte.Job(held.id).cancel()
    assert (held.wait(), held.state()) == (143, "cancelled")
    array = rte.submit(["sh", "-c", "echo $RTE_ARRAY_INDEX"], array=range(0, 4, 3))
    assert (array.wait(), array.output()) == (0, "==> 2_0 <==\n0\n==> 2_3 <==\n3\n")
    with pytest.raises(rte.JobError, match="can never fit"):
        rte.submit(["true"], np=100_000)
    with pytest.raises(rte.JobError, match="is a directory"):
        rte.submit(["true"], output=api.directory)
    with pytest.raises(rte.JobError, match="no job 99"):
        rte.submit(["true"], after=99)


def test_the_package_loads_nothing_until_it_is_used(mpirun):
    code = "import sys; old = set(sys.modules); import rte; print(*set(sys.modules) - old)"
    assert mpirun.command(sys.executable, "-c", code).wait().stdout == "rte\n"
