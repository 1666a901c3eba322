"""Which CPU time goes on a rank's clock.

No test here depends on the machine's speed: while a clock is stopped, two readings of it differ by
exactly what a reading costs.
"""

import sys
import time

from runtime.ranks import on_ranks

READING = 1e-8


def timed(size):
    return on_ranks(size, options=("--simulate", "hosts=8,latency=0us"))


def clock_runs():
    from rte import MPI

    began, end = MPI.Wtime(), time.process_time() + 1e-3
    while time.process_time() < end:
        pass
    passed = MPI.Wtime() - began
    assert passed >= 1e-3 or abs(passed - READING) < READING / 10
    return passed >= 1e-3


class Number:
    """An argument that notes whether the clock runs while a call reads it."""

    def __init__(self, value):
        self.value, self.seen = value, set()

    def __index__(self):
        self.seen.add(clock_runs())
        return self.value

    __int__ = __index__


class Pickled:
    """Arrives as whether the clock ran during pickling and during unpickling."""

    def __reduce__(self):
        return eval, (f"{clock_runs()}, __import__('builtins').clock_runs()",)


@timed(2)
def test_mpis_own_code_is_not_timed(MPI, comm):
    peer, root, data = Number(1 - comm.rank), Number(0), bytearray(8)
    MPI.Request.Waitall([comm.Isend(b"12345678", peer), comm.Irecv(data, peer)])
    comm.sendrecv(1, peer, source=peer)
    comm.Bcast(data, root)
    assert peer.seen == root.seen == {False} and clock_runs()


@timed(2)
def test_the_clock_runs_again_after_a_call_fails(MPI, comm):
    for call in (lambda: comm.Send(b"", 99), lambda: comm.send(lambda: 0, 0)):
        try:
            call()
        except Exception:
            assert clock_runs()
        else:
            raise AssertionError("the call has not failed")


@timed(3)
def test_the_programs_work_within_a_call_is_timed(MPI, comm):
    sys.modules["builtins"].clock_runs = clock_runs
    assert comm.bcast(Pickled()) == (True, True)
    assert comm.alltoall(clock_runs() for _ in range(3)) == [True] * 3
    assert comm.allreduce(1, lambda left, right: left + right * clock_runs()) == 3
    assert comm.scan(1, lambda left, right: left + right * clock_runs()) == comm.rank + 1

    def add(left, right, _):
        right[0] += left[0] * clock_runs()

    total = bytearray(1)
    comm.Allreduce(bytearray([1]), total, MPI.Op.Create(add))
    assert total[0] == 3


@timed(2)
def test_only_large_copies_and_reductions_are_timed(MPI, comm):
    from rte.mpi.binding.core import clock
    from rte.sim.rank import hooks, stopwatch

    counted = []

    def compute(function, *arguments, **keywords):
        counted.append(function is hooks.conclude)
        return stopwatch.compute(function, *arguments, **keywords)

    assert clock.compute is hooks.compute is stopwatch.compute
    clock.compute = hooks.compute = compute
    comm.Allreduce(MPI.IN_PLACE, bytearray(8), MPI.BOR)
    comm.allreduce(1.5)
    assert not counted
    comm.Allreduce(MPI.IN_PLACE, bytearray(1 << 20), MPI.BOR)
    assert set(counted) == {False, True}  # the first round, and those after a pause


@timed(8)
def test_one_untimed_warm_up_follows_a_calls_pauses(MPI, comm):
    from rte.sim.rank import warm_up

    seen = []
    warm_up.run = lambda: seen.append(clock_runs())
    comm.Barrier()
    assert seen == [False]
    comm.allreduce(1)
    assert seen == [False] * 2
    comm.Send(b"", MPI.PROC_NULL)
    assert seen == [False] * 2 and clock_runs()


@timed(2)
def test_a_warm_up_leaves_the_program_alone(MPI, comm):
    comm.Barrier()
    assert "numpy" not in sys.modules
    import numpy as np

    with np.errstate(all="raise"):
        comm.Barrier()
    sys.modules["numpy"] = type(sys)("numpy")  # as at the start of its import
    comm.Barrier()
    sys.modules["numpy"] = np


@timed(4)
def test_ranks_that_are_due_together_run_one_by_one(MPI, comm):
    for _ in range(3):
        comm.Barrier()
        began = time.clock_gettime(time.CLOCK_MONOTONIC)
        clock_runs()
        turn = began, time.clock_gettime(time.CLOCK_MONOTONIC)
        edges = [edge for each in sorted(comm.allgather(turn)) for edge in each]
        assert edges == sorted(edges)
