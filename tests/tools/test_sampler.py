"""What the sampler of stacks sees in real ranks, and that their programs do not notice it."""

import json
import random
import signal
from collections import Counter

import pytest

from rte.report.trace.reader import TraceError, read_trace

PHASES = """
import ctypes, time, numpy
from rte import MPI
world, matrix = MPI.COMM_WORLD, numpy.ones((200, 200))

def lasting(work):
    end = time.monotonic() + 0.4
    while time.monotonic() < end:
        work()

def in_python():
    sum(i * i for i in range(10_000))

def in_c_with_the_gil():
    assert ctypes.PyDLL(None).usleep(400_000) == 0

def in_c_without_the_gil():
    assert ctypes.CDLL(None).usleep(400_000) == 0

def in_numpy():
    numpy.linalg.svd(matrix)

class Ünïcode:
    def 眠る(self, depth):
        return self.眠る(depth - 1) if depth else time.sleep(0.4)

if world.rank:
    lasting(in_python)
    in_c_with_the_gil()
    in_c_without_the_gil()
    lasting(in_numpy)
    Ünïcode().眠る(600)
world.allreduce(1)
"""


def sampled(runner, program, *flags, size=1, status=0):
    job = runner.run("-np", size, "--oversubscribe", "--trace", "t", *flags, program=program)
    assert job.returncode == status, job
    ranks = read_trace(runner.directory / "t").ranks
    assert len(ranks) == size
    return [rank.samples for rank in ranks]


def within(samples, function):
    return [each for each in samples if any(frame.function == function for frame in each.stack)]


def commonest(values):
    return Counter(values).most_common(1)[0][0]


def test_python_c_numpy_sleep_and_mpi_are_all_seen_at_their_lines(mpirun):
    waiter, worker = sampled(mpirun, PHASES, size=2)
    source = (mpirun.directory / "prog.py").read_text().splitlines()
    for function, statement, asleep in [
        ("in_python", "sum(", False),
        ("in_c_with_the_gil", "PyDLL", True),
        ("in_c_without_the_gil", "CDLL", True),
        ("in_numpy", "svd", False),
        ("Ünïcode.眠る", "time.sleep", True),
    ]:
        own = within(worker, function)
        assert sum(each.seconds for each in own) > 0.2, function
        frame = commonest(f for each in own for f in each.stack if f.function == function)
        assert statement in source[frame.line - 1] and "def " in source[frame.first - 1]
        assert commonest(each.asleep for each in own) == asleep
        assert commonest(each.call for each in own) == ""
    assert within(within(worker, "in_numpy"), "svd")
    assert commonest(len(each.stack) for each in within(worker, "Ünïcode.眠る")) == 602
    call, (frame,) = commonest((each.call, each.stack) for each in waiter)
    assert (call, source[frame.line - 1]) == ("allreduce", "world.allreduce(1)")


def test_the_program_keeps_its_signals_timers_profiler_threads_and_forks(mpirun):
    program = """
        import cProfile, os, pstats, signal, sys, threading, time, warnings
        from rte import MPI
        def tasks():
            return [open(f"/proc/self/task/{t}/comm").read() for t in os.listdir("/proc/self/task")]
        assert len(sys._current_frames()) == threading.active_count() == 1
        assert (signal.getitimer(signal.ITIMER_PROF), sys.getprofile()) == ((0, 0), None)

        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        os.kill(os.getpid(), signal.SIGUSR1)  # fatal, if another thread would take it
        ticks = []
        signal.signal(signal.SIGPROF, lambda *_: ticks.append(1))
        signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
        def spin():
            while len(ticks) < 30:
                pass
        with cProfile.Profile() as profile:
            spin()
        signal.setitimer(signal.ITIMER_PROF, 0)
        assert signal.sigwait([signal.SIGUSR1])
        assert not [file for file, _, _ in pstats.Stats(profile).stats if "/rte/" in file]

        warnings.simplefilter("error")
        for _ in range(20):
            if not (child := os.fork()):
                os._exit(len(tasks()))
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
        def after_the_forks():
            time.sleep(0.3)
        after_the_forks()
        assert "rte-sampler\\n" in tasks()
        MPI.Finalize()
        assert "rte-sampler\\n" not in tasks()
    """
    (samples,) = sampled(mpirun, program)
    assert within(samples, "spin") and within(samples, "after_the_forks")


def test_frames_and_code_that_come_and_go_make_no_false_stack(mpirun):
    program = """
        import time
        from rte import MPI
        def leaf(): yield 1
        def left(depth): return right(depth - 1) if depth else sum(leaf())
        def right(depth): return left(depth - 1) if depth else sum(leaf())
        end, turn = time.monotonic() + 1, 0
        while time.monotonic() < end:
            turn += 1
            exec(compile(f"def f{turn}(): left({turn % 400})\\nf{turn}()", f"{turn}.py", "exec"))
    """
    (samples,) = sampled(mpirun, program)
    made = [each.stack[2] for each in within(samples, "left")]
    assert len(made) > 5 and all(each.stack[0].is_top_level for each in within(samples, "left"))
    assert sum(f"{frame.function}.py" == f"f{frame.file}" for frame in made) > 0.8 * len(made)


def test_the_thread_that_calls_mpi_is_the_one_sampled(mpirun):
    program = """
        import threading, time
        from rte import MPI
        def work():
            for _ in range(6):
                MPI.COMM_WORLD.Barrier(); time.sleep(0.06)
        thread = threading.Thread(target=work)
        thread.start(); thread.join(); time.sleep(0.05)
    """
    (samples,) = sampled(mpirun, program)
    assert sum(each.seconds for each in within(samples, "work")) > 0.15


def test_a_killed_rank_on_another_host_leaves_its_samples(cluster):
    program = """
        import os, time
        from rte import MPI
        def stuck():
            time.sleep(0.4); os.kill(os.getpid(), 9)
        stuck() if MPI.COMM_WORLD.rank else MPI.COMM_WORLD.Barrier()
    """
    hosts, killed = ("--host", "node1,node2"), 128 + signal.SIGKILL
    waiter, victim = sampled(cluster, program, *hosts, size=2, status=killed)
    assert commonest(each.call for each in waiter) == "Barrier"
    assert sum(each.seconds for each in within(victim, "stuck")) > 0.2


@pytest.mark.parametrize("flags", [("--mca", "mpi_trace_stacks", 0), ("--simulate", "hosts=1")])
def test_a_trace_without_samples_keeps_none_of_the_one_before(mpirun, flags):
    program = "from rte import MPI; import time; time.sleep(0.2)"
    assert sampled(mpirun, program) != [[]]
    assert sampled(mpirun, program, *flags) == [[]]


def test_the_file_may_end_anywhere_and_damage_is_an_error_of_ours(mpirun):
    (samples,) = sampled(mpirun, "from rte import MPI; import time; time.sleep(0.2)")
    path, chance = mpirun.directory / "t/rank-0.stacks", random.Random(1)
    content, counts = path.read_bytes(), []
    assert all(json.loads(line) for line in content.splitlines())
    for size in [*range(0, len(content), 13), len(content)]:
        path.write_bytes(content[:size])
        counts.append(len(read_trace(path.parent).ranks[0].samples))
    assert counts == sorted(counts) and (counts[0], counts[-1]) == (0, len(samples))
    refused = 0
    for _ in range(200):
        at = chance.randrange(len(content))
        path.write_bytes(
            content[:at] + chance.choice([b'"', b",", b"-", b"[]", b"\0"]) + content[at:]
        )
        try:
            read_trace(path.parent)
        except TraceError as error:
            refused += "rank-0.stacks is damaged" in error.message
    assert refused > 50
