import signal

import psutil
import pytest
from harness import BIN, wait_until

CHECKPOINTS = """
    import signal, sys, time
    from mpi4py import MPI

    def checkpoint(number, _):
        time.sleep(0.3)
        print("saved on", signal.Signals(number).name)
        sys.exit(0 if number == signal.SIGUSR2 else 9)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2):
        signal.signal(number, checkpoint)
    signal.signal(signal.SIGUSR1, lambda *_: print("poked"))
    print("up")
    time.sleep(600)
"""
STUBBORN = """
    import signal, time
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: print("no"))
    print("up")
    time.sleep(600)
"""
with_and_without_wrapper = pytest.mark.parametrize(
    "command", [["python"], ["sh", "-c", "python $0; exit"]], ids=["direct", "wrapped"]
)


def hear_hangups():
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@with_and_without_wrapper
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_handlers_get_time_to_checkpoint(mpirun, command, number):
    job = mpirun.start("-np", 2, *command, program=CHECKPOINTS, preexec_fn=hear_hangups)
    job.wait_for("up", 2).signal(number)
    assert job.wait().returncode == 128 + number
    assert job.stdout.count(f"saved on {number.name}") == 2


def test_ctrl_c_is_quiet(mpirun):
    program = "from mpi4py import MPI; import time; print('up'); time.sleep(600)"
    job = mpirun.start("-q", "-np", 4, program=program).wait_for("up", 4)
    job.signal(signal.SIGINT)
    assert (job.wait().returncode, job.stderr) == (130, "mpirun: ended by SIGINT.\n")


def test_a_handler_that_fails_is_heard(mpirun):
    program = "import signal as s; s.signal(s.SIGTERM, lambda *_: 1 / 0); print('up'); s.pause()"
    job = mpirun.start("-np", 2, program=program).wait_for("up", 2)
    job.signal(signal.SIGTERM)
    assert job.wait().stderr.count("ZeroDivisionError") == 1


def test_ranks_that_outstay_the_grace_are_killed(mpirun):
    job = mpirun.start("-np", 2, "--mca", "kill_grace", 0.5, program=STUBBORN).wait_for("up", 2)
    job.signal(signal.SIGTERM)
    assert (job.wait().returncode, job.stdout.count("no")) == (143, 2)


def test_a_second_ctrl_c_skips_the_grace(mpirun):
    job = mpirun.start("-np", 2, "--mca", "kill_grace", 600, program=STUBBORN).wait_for("up", 2)
    job.signal(signal.SIGINT)
    job.wait_for("Ctrl-C again").signal(signal.SIGINT)
    assert job.wait(20).returncode == 130


@with_and_without_wrapper
def test_user_signals_are_forwarded(mpirun, command):
    job = mpirun.start("-np", 2, *command, program=CHECKPOINTS).wait_for("up", 2)
    job.signal(signal.SIGUSR1)
    job.wait_for("poked", 2).signal(signal.SIGUSR2)
    assert (job.wait().returncode, job.stdout.count("saved on SIGUSR2")) == (0, 2)


def test_nohup(mpirun):
    mpirun.write("prog.py", CHECKPOINTS)
    job = mpirun.command("nohup", BIN / "mpirun", "-np", 2, "prog.py").wait_for("up", 2)
    job.signal(signal.SIGHUP)
    job.signal(signal.SIGUSR2)
    assert (job.wait().returncode, job.stdout.count("saved on SIGUSR2")) == (0, 2)


def test_ctrl_z_stops_the_ranks_too(mpirun):
    program = "import os, sys; print(os.getpid()); sys.stdin.read()"
    job = mpirun.start("-np", 2, "--stdin", "all", program=program, input=None).wait_for("\n", 2)
    everyone = [psutil.Process(int(pid)) for pid in (job.pid, *job.lines)]
    job.signal(signal.SIGTSTP)
    wait_until(lambda: {each.status() for each in everyone} == {"stopped"}, "all to stop")
    job.signal(signal.SIGCONT)
    job.process.stdin.close()
    assert job.wait().returncode == 0


def test_timeout_shows_the_stacks(mpirun):
    job = mpirun.run(
        *("-np", 3, "--timeout", 2),
        program="""
            import time
            from mpi4py import MPI
            def dawdle():
                time.sleep(600)
            dawdle() if MPI.COMM_WORLD.rank == 1 else MPI.COMM_WORLD.Barrier()
        """,
    )
    assert job.returncode == 110
    assert "timeout of 2 s" in job.stderr
    assert "ranks 0,2 in Barrier at prog.py:5" in job.stderr
    assert "rank 1 in dawdle at prog.py:4" in job.stderr
