"""pdb in ranks, and --pdb, on real pseudo-terminals."""

import signal
import termios
import textwrap
import time

import pytest
from harness import wait_until

PRELUDE = """\
import os, pdb, socket, sys, threading, time
from mpi4py import MPI
w = MPI.COMM_WORLD
rank, secret = w.rank, 100 + w.rank
assert w.size == {size}
"""
TOTAL = 'print("total", w.allreduce(secret))\n'
CTRL_C, CTRL_D, CTRL_Z, UP, LEFT = "\x03", "\x04", "\x1a", "\x1b[A", "\x1b[D"


class User:
    """Sits at a terminal, on which a job runs."""

    def __init__(self, runner, terminal, size, body, *flags):
        self.terminal, self.expect = terminal, terminal.expect
        self.modes = termios.tcgetattr(terminal.slave)
        runner.write("prog.py", PRELUDE.format(size=size) + textwrap.dedent(body).lstrip("\n"))
        self.job = terminal.start(runner, "mpirun", "-q", "-np", size, *flags, "prog.py")

    def at(self, rank):
        return self.expect(f"(Pdb rank {rank}) ")

    def at_any(self):
        return self.expect("(Pdb rank "), int(self.expect(") ")[:-2])

    def enter(self, line, rank):
        """Return what is shown up to that rank's next prompt."""
        self.terminal.type(line + "\n")
        self.expect("\n")
        return self.at(rank)

    def leave(self, keys):
        self.terminal.type(keys)
        status = self.job.wait().returncode
        assert termios.tcgetattr(self.terminal.slave) == self.modes
        return status


@pytest.fixture
def debug(mpirun, terminal):
    return lambda *arguments: User(mpirun, terminal, *arguments)


def test_breakpoints_take_turns(debug):
    user = debug(3, "if rank:\n    breakpoint()\n" + TOTAL)
    visited = set()
    for _ in range(2):
        shown, rank = user.at_any()
        assert "prog.py(" in shown
        visited.add(rank)
        assert f"{1100 + rank}" in user.enter("secret += 1000; print(secret)", rank)
        user.terminal.type("c\n")
    user.expect("total 2303")
    assert (user.leave(""), visited) == (0, {1, 2})


def test_debuggers_of_preloaded_modules_keep_working(debug, mpirun):
    mpirun.write("mine.py", "import pdb\nclass Mine(pdb.Pdb):\n    pass\n")
    body = """
        import doctest, mine
        def f():
            ">>> assert secret >= 100"
        assert doctest.testmod() == (0, 1)
        if rank:
            mine.Mine().set_trace()
        print("total", w.allreduce(secret))
    """
    user = debug(2, body, "--preload", "doctest,mine")
    user.at(1)
    user.terminal.type("c\n")
    user.expect("total 201")
    assert user.leave("") == 0


def test_switching_among_breakpoints(debug):
    user = debug(4, "rank and pdb.set_trace(header='look')\n" + TOTAL)
    shown, rank = user.at_any()
    assert "look" in shown
    wait_until(lambda: "ranks 1-3 on" in user.enter("rank ?", rank), "all to stop")
    assert "Only --pdb" in user.enter("rank 0", rank)
    assert "no such rank: world 0 has ranks 0-3" in user.enter("rank 4", rank)
    for rank in (3, 1):
        user.enter(f"rank {rank}", rank)
        assert user.enter("rank", rank).startswith(f"{rank}\r\n")  # the variable
    assert user.leave("continue all\n") == 0
    user.expect("total 406")


def test_editing_history_completion_and_interact(debug):
    user = debug(2, "only_here = 7\nrank and pdb.set_trace()\n" + TOTAL)
    user.at(1)
    assert "1101" in user.enter(f"p 100 + secret{LEFT * 9}0", 1)
    assert "1101" in user.enter(UP, 1)
    assert "49" in user.enter("p only_h\t * only_h\t", 1)
    assert "202" in user.enter("2 * sec\t", 1)
    assert "'MPI_COMM_WORLD'" in user.enter("p w.nam\t", 1)
    user.terminal.type("interact\n")
    for line, reply in [
        ("for each in range(2):", "... "),
        ("\tprint(each + only_h\t)", "... "),
        ("", "7\r\n8\r\n>>> "),
        ("1 / 0", "ZeroDivisionError"),
    ]:
        user.terminal.type(line + "\n")
        user.expect(reply)
    user.enter("exit()", 1)
    assert "False" in user.enter("p hasattr(sys, 'ps1')", 1)
    assert len(user.enter("print('x' * 600_000)", 1)) > 600_000
    assert user.leave("c\n") == 0


def test_stepping_over_mpi_restarting_and_completing_a_path(debug, mpirun):
    mpirun.write("my-lib/solver.py", "pass")
    user = debug(2, "rank and breakpoint()\nw.Dup().Free()\n" + TOTAL)
    user.at(1)
    assert "cannot be restarted" in user.enter("restart", 1)
    assert "my-lib/solver.py:1" in user.enter("b my-lib/so\t1", 1)
    shown = user.enter("step", 1) + user.enter("step", 1)
    assert "prog.py(8)" in shown and "--Call--" not in shown
    assert user.leave("c\n") == 0


def test_post_mortem_and_pm(debug):
    body = """
        def fail(divisor):
            return 1 / divisor
        try:
            fail(rank - 1)
        except ZeroDivisionError as error:
            pdb.post_mortem()
            sys.last_exc, sys.last_traceback = error, error.__traceback__
            pdb.pm()
    """
    user = debug(2, body)
    assert "fail()" in user.at(1)
    assert "fail()" in user.enter("c", 1)
    assert "41" in user.enter("p divisor + 41", 1)
    assert user.leave(CTRL_D) == 0


def test_ctrl_c_ends_a_line_or_a_command_and_only_then_the_job(debug):
    user = debug(2, "rank and breakpoint()\n" + TOTAL)
    user.at(1)
    user.terminal.type("half a li")
    user.expect("half a li")
    user.terminal.type(CTRL_C)
    assert "KeyboardInterrupt" in user.at(1)
    user.terminal.type("time.sleep(0.3); print('up' * 2); time.sleep(60)\n")
    user.expect("upup")
    user.terminal.type(CTRL_C)
    assert "KeyboardInterrupt" in user.at(1)
    user.enter("import signal; signal.signal(2, signal.SIG_IGN)", 1)
    user.terminal.type("time.sleep(0.3); print('up' * 2); time.sleep(4)\n")
    user.expect("upup")
    time.sleep(0.2)
    user.terminal.type(CTRL_C)
    user.expect("Ctrl-C again ends the job")
    user.terminal.type(CTRL_C)
    user.expect("Ctrl-C again kills them")
    assert user.leave(CTRL_C) == 130


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_terminal_is_restored_however_mpirun_ends(mpirun, terminal, number):
    modes = termios.tcgetattr(terminal.slave)
    mpirun.write("prog.py", "breakpoint()\npass")
    script = "mpirun --report-pid pid -np 1 prog.py; echo over; read"
    shell = terminal.start(mpirun, "bash", "-c", script)
    terminal.expect("(Pdb rank 0) ")
    assert termios.tcgetattr(terminal.slave) != modes
    pid = int((mpirun.directory / "pid").read_text())
    next(each for each in shell.processes() if each.pid == pid).send_signal(number)
    terminal.expect("over")
    wait_until(lambda: termios.tcgetattr(terminal.slave) == modes, "the terminal's modes")
    terminal.type("\n")
    shell.wait(linger=10)


def test_a_debugger_waits_in_the_background(mpirun, terminal):
    mpirun.write("prog.py", "secret = 6\n1 / 0")
    shell = terminal.start(mpirun, "bash", "--norc", "-i")
    terminal.type("mpirun --pdb -np 1 prog.py &\n")
    terminal.expect("waits in the debugger")
    terminal.type("fg\n")
    terminal.expect("(Pdb rank 0) ")
    terminal.type(CTRL_Z)
    terminal.expect("Stopped")
    terminal.type("fg; exit\n")
    terminal.expect("(Pdb rank 0) ")
    terminal.type("p 7 * sec\t\nq\n")
    terminal.expect("42")
    assert shell.wait().returncode == 1


def test_without_a_terminal(mpirun):
    program = PRELUDE.format(size=2) + "rank and pdb.set_trace()\n" + TOTAL
    job = mpirun.check("-np", 2, "--stdin", 1, program=program, input="p secret\nc\n")
    assert "(Pdb rank 1) 101" in job.stdout
    assert mpirun.run("-np", 2, "prog.py").returncode != 0  # and nothing hangs with no answer
    refused = mpirun.run("--pdb", "-np", 2, "prog.py")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "--pdb needs a terminal" in refused.stderr
    assert "--queue" in mpirun.run("--pdb", "--queue", "--timeout", 9, "prog.py").stderr


def test_pdb_is_loaded_only_on_demand_and_a_file_of_that_name_is_left_alone(mpirun):
    mpirun.write("pdb.py", "class Pdb: 'a protein'")
    program = "import sys; print('pdb' in sys.modules); import pdb; print(pdb.Pdb.__doc__)"
    assert mpirun.check("-np", 1, program=program).stdout == "False\na protein\n"


def test_other_ways_into_pdb(mpirun, terminal):
    mpirun.write("test_it.py", "def test_it():\n    secret = 6\n    assert not secret")
    for words, keys in [
        (("-m", "pdb", "test_it.py"), "secret = 6\n"),
        (("-m", "pytest", "-q", "-p", "no:cacheprovider", "--pdb", "test_it.py"), ""),
    ]:
        job = terminal.start(mpirun, "mpirun", "-np", 1, "python", *words)
        terminal.expect("(Pdb rank 0) ")
        terminal.type(keys + "p 7 * secret\n")
        terminal.expect("42\r\n(Pdb rank 0) ")
        terminal.type("q\n")
        job.wait()


# --pdb


def test_the_rank_that_raised_is_held_past_a_timeout_and_anothers_death(debug):
    body = """
        def divide(divisor):
            return 1 / divisor
        sys.excepthook = lambda *_: w.Abort(3)
        pids = w.allgather(os.getpid())
        divide(rank - 1)
        w.Barrier()
    """
    user = debug(3, body, "--pdb", "--timeout", 4)
    shown = user.at(1)
    assert "ZeroDivisionError" in shown
    assert "prog.py(7)divide()" in shown
    assert "prog.py(11)<module>()" in user.enter("rank 2", 2)
    assert "102" in user.enter("p secret", 2)
    time.sleep(4.5)
    user.enter("rank 1", 1)
    notice = "ends when you leave"  # it comes with the first prompt after the death
    if notice not in user.enter("os.kill(pids[0], 9)", 1):
        wait_until(lambda: notice in user.enter("p divisor", 1), "the notice")
    time.sleep(0.5)
    assert "101" in user.enter("p secret", 1)
    assert user.leave("c\n") == 1
    user.expect("rank 1 on")
    user.expect("ZeroDivisionError")


def test_several_ranks_raise_at_once(debug):
    user = debug(4, "rank and [][0]\nw.Barrier()", "--pdb")
    _, rank = user.at_any()
    wait_until(lambda: "ranks 1-3 on" in user.enter("rank ?", rank), "all to raise")
    other = rank % 3 + 1
    assert "raised the same" in user.enter(f"rank {other}", other)
    assert user.leave("c\n") == 1
    assert "(Pdb" not in user.expect("IndexError")


def test_abort_in_a_handler_and_restarts(debug):
    body = """
        attempt = 40 + int(os.environ["RTE_RESTART_COUNT"])
        try:
            1 / rank
        except Exception:
            w.Abort(3)
        w.Barrier()
    """
    user = debug(2, body, "--pdb", "--max-restarts", 5)
    assert "ZeroDivisionError" in user.at(0)
    assert "called Abort with code 3" in user.enter("c", 0)
    assert "41" in user.enter("p attempt", 0)
    assert user.leave(CTRL_D) == 1


def test_a_job_that_outlives_the_rank(debug):
    body = """
        1 / rank
        try:
            w.recv(source=0)
        except MPI.Exception:
            print("alone in", w.Shrink().size)
    """
    user = debug(2, body, "--pdb", "--with-ft", "ulfm")
    user.at(0)
    assert "prog.py(8)" in user.enter("rank 1", 1)
    assert "has not finished its step" in user.enter("next", 0)
    user.terminal.type("c\n")
    user.at(1)
    user.leave("c\n")
    user.expect("alone in 1")


def test_a_failure_with_no_frame_says_so(debug):
    user = debug(2, "rank and os.kill(os.getpid(), 9)\nw.Barrier()", "--pdb")
    user.expect("pdb was not opened")
    assert user.leave("") == 137


STUCK = """
    def receive(source):
        got = w.recv(source=source)
        return got
    if rank < 2:
        print("got", receive(1 - rank))
"""


def test_any_rank_of_a_deadlock(debug):
    user = debug(3, STUCK, "--pdb")
    shown = user.at(0)
    assert "mpirun: deadlock:" in shown
    assert "prog.py(7)receive()" in shown
    assert "its program has ended" in user.enter("rank 2", 0)
    user.enter("rank 1", 1)
    assert "prog.py(10)<module>()" in user.enter("up", 1)
    user.enter("!w.send(secret, 0)", 1)
    user.enter("rank 0", 0)
    assert "prog.py(8)receive()" in user.enter("next", 0)
    assert "101" in user.enter("p got", 0)
    shown = user.enter("c", 1)  # the next deadlock
    assert "got 101" in shown
    assert "in recv at prog.py:7" in shown
    assert user.leave("c\n") == 1  # nothing has changed
    assert "(Pdb" not in user.expect("mpirun: deadlock:")


def test_a_step_in_a_deadlock_does_not_end_the_job(debug):
    user = debug(2, STUCK, "--pdb")
    user.at(0)
    user.enter("rank 1", 1)
    assert "still in the same deadlock" in user.enter("next", 1)
    user.enter("rank 0", 0)
    user.enter("!w.send(secret, 1)", 0)
    user.enter("rank 1", 1)
    assert "prog.py(8)receive()" in user.enter("step", 1)  # and not in the code that stopped it
    assert user.leave("q\n") == 1


def test_a_deadlock_in_a_simulation(debug):
    user = debug(2, STUCK, "--pdb", "--simulate", "hosts=2")
    user.at(0)
    user.enter("rank 1", 1)
    assert "101" in user.enter("p secret", 1)
    assert user.leave("q\n") == 1


def test_a_possible_deadlock_in_a_thread(debug):
    body = "def listen(mine):\n    w.recv()\nthreading.Thread(target=listen, args=[secret]).start()"
    user = debug(2, body, "--pdb")
    assert "possible deadlock" in user.at(0)
    assert "100" in user.enter("p mine", 0)
    assert user.leave(CTRL_D) == 1


def test_on_other_hosts(cluster, terminal):
    body = "node = socket.gethostname()\nrank and pdb.set_trace()\nw.recv(source=1 - rank)\n[][0]"
    user = User(cluster, terminal, 2, body, "--pdb", "--host", "node1,node2")
    user.at(1)
    assert "'node2'" in user.enter("p nod\t", 1)
    assert "mpirun: deadlock:" in user.enter("c", 0)
    assert "'node1'" in user.enter("p node", 0)
    user.enter("!w.send(0, 1)", 0)
    assert "rank 1 on node2 raised an exception" in user.enter("c", 1)
    user.terminal.type(CTRL_C)
    assert "KeyboardInterrupt" in user.at(1)
    assert user.leave("q\n") == 1
