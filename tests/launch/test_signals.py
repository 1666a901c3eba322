import signal

import psutil
import pytest
from harness import BIN, wait_until

from rte.batch.task.supervisor import SPARE_SECONDS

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
HEARS = """
    import signal, sys, time
    for number in map(int, sys.argv[1:]):
        signal.signal(number, lambda number, _: print("heard", number))
    print("up")
    time.sleep(600)
"""
with_and_without_wrapper = pytest.mark.parametrize(
    "command",
    [["python"], ["sh", "-c", "python $0; exit"], ["sh", "-c", "setsid python $0; exit"]],
    ids=["direct", "wrapped", "in another group"],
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


def test_warnings_and_chosen_signals_are_forwarded(mpirun):
    numbers = [signal.SIGALRM, signal.SIGABRT, signal.SIGXCPU, signal.SIGWINCH, signal.SIGRTMIN + 1]
    chosen = ("--mca", "ess_base_forward_signals", f"SIGTERM, winch,{numbers[-1]}")
    words = (*chosen, mpirun.write("prog.py", HEARS), *map(int, numbers))
    job = mpirun.start("-np", 2, *words).wait_for("up", 2)
    for number in numbers:
        job.signal(number)
        job.wait_for(f"heard {number:d}\n", 2)
    job.signal(signal.SIGQUIT)
    assert (job.wait().returncode, job.stdout.count("heard")) == (131, 10)


@pytest.mark.parametrize("word", ["SIGKILL", "SIG_IGN", "USR3", "99"])
def test_a_signal_that_cannot_be_forwarded_is_refused(mpirun, word):
    job = mpirun.run("-np", 1, "--mca", "ess_base_forward_signals", word, "echo", "ran")
    assert (job.returncode, job.stdout) == (2, "") and word in job.stderr


@pytest.mark.parametrize("wrapper", ["", "setsid"])
def test_a_queued_job_gets_the_grace_of_its_mpirun(mpirun, wrapper):
    mpirun.write("prog.py", CHECKPOINTS.replace("0.3", str(SPARE_SECONDS + 1)))
    script = f"#!/bin/sh\n{wrapper} mpirun -np 2 --oversubscribe --mca kill_grace 30 prog.py\nexit"
    submit = (BIN / "rte", "submit", "--output", "log", mpirun.write("job.sh", script))
    log = mpirun.directory / "log"
    job = mpirun.command(*submit, env={"OMPI_MCA_kill_grace": 0})
    wait_until(lambda: log.exists() and log.read_text().count("up") == 2, "the ranks", 60)
    assert mpirun.rte("cancel", 1).returncode == 0
    job.wait(linger=30)
    assert log.read_text().count("saved on SIGTERM") == 2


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
