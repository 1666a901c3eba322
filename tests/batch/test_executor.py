"""rte.Executor."""

import asyncio
import concurrent.futures
import os
import signal
import sys
import threading
import time
from pathlib import Path

import pytest
from harness import wait_until

import rte


class OwnError(Exception):
    pass


def world(base, scale=1):
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    if base < 0 and comm.rank == 1:
        raise OwnError("of rank one")
    return (base + comm.rank) * scale, comm.allreduce(1)


def until_released():
    Path("begun").write_text("call\n")
    while not os.path.exists("go"):
        time.sleep(0.05)


@pytest.fixture(autouse=True)
def two_slots(api):
    api.pool("localhost slots=2")


def test_calls_of_one_rank_and_of_many(api):
    with rte.Executor() as one, rte.Executor(np=2, name="pair") as two:
        futures = [one.submit(world, 3, scale=2), two.submit(world, 3), two.submit(world, -1)]
        assert isinstance(one, concurrent.futures.Executor)
        assert len(list(concurrent.futures.as_completed(futures))) == 3
    assert [future.result() for future in futures[:2]] == [(6, 1), [(3, 2), (4, 2)]]
    error = futures[2].exception()
    assert type(error) is OwnError and "on rank 1" in str(error.__cause__)
    tasks = list(api.tasks("history").values())
    assert sorted(task["name"] for task in tasks) == ["pair", "pair", "world"]
    assert "of rank one" in futures[2].job.output()
    with pytest.raises(RuntimeError, match="shutdown"):
        one.submit(print)


def test_map_makes_one_array(api):
    with rte.Executor(throttle=2) as executor:
        assert list(executor.map(pow, [2, 3, 4], range(1, 99))) == [2, 9, 64]
        assert not list(executor.map(pow, []))
    assert sorted(api.tasks("history")) == ["1_0", "1_1", "1_2"]
    assert (rte.Job(1).result(), rte.Job("1_1").result()) == ([2, 9, 64], 9)
    chunked = rte.Executor(np=2).map(world, [0, 10, 20], chunksize=2)
    assert list(chunked) == [[(base, 2), (base + 1, 2)] for base in (0, 10, 20)]
    assert len(api.tasks("history")) == 5


def test_a_result_outlives_its_caller_and_an_edit(api):
    api.write("helper.py", "RATE = 1")
    caller = """
    import rte

    def rate(divisor):
        import helper
        return helper.RATE / divisor

    print(rte.Executor(hold=True).submit_array(rate, [4, 0])[0].job.id)
    """
    done = api.ended(api.runner.command(sys.executable, api.write("caller.py", caller)))
    assert done.stdout == "1_0\n", done
    api.write("helper.py", "RATE = 1000")
    with pytest.raises(TimeoutError):
        rte.Job("1_0").result(timeout=0.1)
    rte.Job(1).release()
    assert rte.Job("1_0").result() == 0.25
    with pytest.raises(ZeroDivisionError):
        rte.Job("1_1").result()


def test_only_a_call_that_waits_is_cancelled(api):
    executor = rte.Executor(cpus_per_rank=2)
    running, *waiting = (executor.submit(until_released) for _ in range(3))
    wait_until(running.running, "the first call", 60)
    assert not running.cancel() and waiting[0].cancel()
    executor.shutdown(wait=False, cancel_futures=True)
    assert concurrent.futures.wait(waiting, timeout=10).done == set(waiting)
    assert [future.job.state() for future in waiting] == ["cancelled"] * 2
    running.job.cancel()
    assert running.exception(60).status == 143
    executor.shutdown()


def test_a_call_that_gives_no_answer_says_why(api):
    with rte.Executor() as executor:
        left, unpicklable = executor.submit(os._exit, 0), executor.submit(threading.Lock)
        late = rte.Executor(time=1).submit(until_released)
    assert "exited before" in str(left.exception())
    assert "pickle" in str(unpicklable.exception())
    assert late.exception(60).status == 110 and "time limit" in str(late.exception())
    with pytest.raises(rte.JobError, match="no call of"):
        rte.submit(["true"]).result()


def test_the_last_attempt_counts(api):
    def flaky():
        return 1 / (int(os.environ["RTE_JOB_ATTEMPT"]) - 1)

    assert rte.Executor(retries=1).submit(flaky).result(60) == 1
    future = rte.Executor().submit(Path("later").resolve().read_text)
    assert isinstance(future.exception(60), FileNotFoundError)
    api.write("later", "here")
    future.job.rerun()
    assert future.job.result().strip() == "here"


def test_a_call_goes_on_from_its_checkpoint(api):
    def train():
        if Path("saved").exists():
            return "resumed"
        signal.signal(signal.SIGUSR1, lambda *_: sys.exit(Path("saved").touch() or 1))
        return until_released()

    async def awaited():
        executor = rte.Executor(time=60, signal="USR1@55", requeues=1)
        return await asyncio.wrap_future(executor.submit(train))

    assert asyncio.run(awaited()) == "resumed"


def test_what_is_refused_leaves_nothing(api):
    with pytest.raises(TypeError, match="did you mean 'partition'"):
        rte.Executor(partiton="gpu")
    with pytest.raises(ValueError, match="via"):
        rte.Executor(via="login")
    with pytest.raises(rte.JobError, match="slots"):
        rte.Executor(np=3).submit(print)
    with pytest.raises(TypeError, match="pickle"):
        rte.Executor().submit(print, threading.Lock())
    assert not os.listdir("rte-calls")


def test_a_scheduler_may_be_named_in_capitals_and_a_throttle_is_checked(api):
    (future,) = rte.Executor(on="Local", hold=True).submit_array(abs, [-1])
    with pytest.raises(rte.JobError, match="whole number"):
        future.job.update(throttle=-1)
    future.job.release()
    assert future.result(60) == 1


def test_the_callers_rank_is_refused_as_an_argument(api):
    caller = """
    import rte
    from rte import MPI

    rte.Executor(np=2).submit(print, end=str(MPI.COMM_WORLD.rank))
    """
    script = api.write("caller.py", caller)
    done = api.ended(api.runner.command(sys.executable, script))
    assert "argument end comes from the caller's rank" in done.stderr
