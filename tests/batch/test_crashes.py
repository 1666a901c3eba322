"""An accepted job is never lost and never started twice. Each test causes the real fault."""

import errno
import json
import random
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest
from harness import wait_until
from testbed.needs import require, unavailable

import rte
from rte.batch.store import Store

NOTE = "echo $RTE_JOB_ID${RTE_ARRAY_INDEX:+_$RTE_ARRAY_INDEX} >>begun"

# A manager that is killed for real, just before or just after it calls a function.
DOOMED_MANAGER = """
import os, signal, sys
from rte.batch import transitions
from rte.batch.embedded import manager, manager_lock, task_runner

queue, module, name, when = sys.argv[1:]
original, pid = getattr(globals()[module], name), os.getpid()

def fatal(*arguments):
    if when == "after":
        original(*arguments)
    os.kill(pid, signal.SIGKILL)

setattr(globals()[module], name, fatal)
manager.main(queue, 0)
"""


def test_fifty_submitters_at_once_on_a_new_queue(queue):
    submitters = [queue.start("submit", "sh", "-c", NOTE) for _ in range(50)]
    ids = [queue.ended(each).stdout.strip() for each in submitters]
    assert sorted(ids, key=int) == [str(number) for number in range(1, 51)], submitters
    queue.check("wait")
    assert sorted(queue.lines("begun")) == sorted(ids)


def test_the_manager_is_killed_again_and_again(api):
    api.pool("localhost slots=4")
    job = rte.submit(["sh", "-c", NOTE], array=range(150))
    last = rte.submit(["sh", "-c", "wc -l <begun"], after=job)
    moments, kills = random.Random(7), 0
    while kills < 12 and last.state() == "pending":
        begun = len(api.lines("begun"))
        with suppress(AssertionError):  # let it get as far as its work
            wait_until(lambda begun=begun: len(api.lines("begun")) > begun, "a start", 2)
        time.sleep(moments.uniform(0, 0.03))
        kills += api.kill_managers()
    assert (job.wait(), last.wait(), last.output()) == (0, 0, "150\n") and kills >= 3
    assert sorted(api.lines("begun")) == sorted(f"{job.id}_{index}" for index in range(150))


@pytest.mark.parametrize(
    "moment",
    [
        "transitions start after",
        "task_runner fork before",
        "task_runner fork after",
        "transitions finish after",
    ],
)
def test_the_manager_is_killed_at_the_worst_moments(api, moment):
    from rte.batch import store
    from rte.batch.embedded import manager_lock

    store.Store().db.close()
    with open(manager_lock.claim(str(api.path))) as lock:
        job = rte.submit(["sh", "-c", f"{NOTE}; exit 3"], array="1-2")
        words = (sys.executable, "-c", DOOMED_MANAGER, api.path, *moment.split())
        doomed = api.runner.command(*words, stdin=lock, stdout=None, stderr=None)
    assert api.ended(doomed).returncode == -9
    assert job.wait(30) == 3
    assert sorted(api.lines("begun")) == [f"{job.id}_1", f"{job.id}_2"]
    assert [task["attempts"] for task in api.tasks("history").values()] == [1, 1]


def test_jobs_outlive_the_manager_and_the_queue_goes_on_unasked(queue):
    queue.pool("localhost slots=1")
    first, second = queue.submit("hold.sh", 5), queue.submit("hold.sh")
    queue.await_begun(first)
    assert queue.kill_managers()
    queue.release(first)
    queue.await_begun(second)
    assert queue.tasks("history")[first]["status"] == 5


def test_after_a_reboot(queue):
    queue.pool("localhost slots=2")
    lost, again = queue.submit("hold.sh"), queue.submit("--retries", 1, "hold.sh")
    dependent, waiting = queue.submit("--after", lost, "hold.sh"), queue.submit("hold.sh")
    queue.await_begun(lost, again)
    queue.crash()
    assert queue.tasks("status", lost)[lost]["state"] == "lost"
    queue.release()
    ended = queue.tasks("wait", lost, again, dependent, waiting)
    assert [task["status"] for task in ended.values()] == [125, 0, 143, 0]
    assert sorted(queue.lines("begun")) == [lost, again, again, waiting]


def test_a_job_does_not_outlive_its_task_runner(queue):
    job = queue.submit("sh", "-c", "setsid sleep 600 & ./hold.sh")
    queue.await_begun(job)
    runners = queue.task_runners()
    assert runners
    queue.signal(runners, signal.SIGKILL)
    assert queue.run("wait", job).returncode == 125
    wait_until(lambda: not queue.job_processes(), "its processes to end")


@pytest.fixture
def small_disk(queue):
    require("mount", root=True)
    disk = queue.directory / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m,mode=700", "small", disk]).returncode:
        unavailable("needs permission to mount")
    queue.use(disk)
    yield disk
    queue.crash()
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk):
    with pytest.raises(OSError) as error, open(disk / "filler", "ab", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    assert error.value.errno == errno.ENOSPC


def test_a_full_disk(queue, small_disk):
    queue.pool("localhost slots=1")
    running, waiting = queue.submit("hold.sh", 6), queue.submit("hold.sh")
    queue.await_begun(running)
    fill(small_disk)
    assert "Make room" in queue.refuse("submit", "hold.sh")

    queue.kill_managers()
    queue.release()
    wait_until(lambda: not queue.task_runners(), "the job to end")
    waiter = queue.start("wait", waiting).wait_for("the queue is held up")
    assert list(queue.tasks("queue"))[-1] == waiting and queue.lines("begun") == [running]

    (small_disk / "filler").unlink()
    assert queue.ended(waiter).returncode == 0
    assert {name: task["status"] for name, task in queue.tasks("history").items()} == {
        running: 6,
        waiting: 0,
    }
    assert queue.lines("begun") == [running, waiting]


def write_first_format(queue, more=""):
    program = {"interpreter": [], "path": "sh", "arguments": ["-c", "echo $A"], "once": True}
    captured = {"version": 1, "program": program, "python": sys.executable, "umask": 0o22}
    queue.path.mkdir(0o700, parents=True)
    queue.write(queue.path / "captured/3", json.dumps(captured | {"env": {"A": "kept"}}))
    dump = Path(__file__).with_name("format-1.sql").read_text() + more
    with closing(sqlite3.connect(queue.path / "queue.db")) as database:
        database.executescript(dump.replace("DIRECTORY", str(queue.directory)))


def test_a_queue_of_the_first_format_goes_on(queue):
    write_first_format(queue)
    queue.write(
        queue.path / "runs/run", '{"version": 1, "end": {"state": "completed", "status": 0}}'
    )
    assert [task["status"] for task in queue.tasks("wait", 1, 2, 3).values()] == [3, 0, 0]
    assert queue.lines("rte-3.out") == ["kept"]
    assert "no longer kept" in queue.refuse("rerun", 1) and queue.submit("true") == "4"


def test_the_migration_changes_no_value_and_keeps_limits_waits_and_retries(queue):
    def contents():
        with closing(sqlite3.connect(queue.path / "queue.db")) as database:
            tables = "jobs", "tasks", "waits", "hosts", "settings"
            return [row for name in tables for row in database.execute(f"SELECT * FROM {name}")]

    write_first_format(queue, "UPDATE jobs SET retries = 2; UPDATE tasks SET attempts = 2;")
    before = contents()
    with Store(str(queue.path)) as store, store.reading():
        query = "SELECT time_limit, blocked, retried FROM tasks ORDER BY job"
        assert list(map(tuple, store.rows(query))) == [(0, 0, 1), (60, 0, 1), (0, 1, 2)]
    assert [new[: len(old)] for old, new in zip(before, contents(), strict=True)] == before


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_an_emptied_database_is_no_new_queue(queue, damage):
    queue.await_begun(queue.submit("hold.sh"))
    damage(queue.path / "queue.db")
    for words in (["submit", "true"], ["queue"]):
        assert "queue.db is empty or gone" in queue.refuse(*words)


def test_a_database_of_a_later_release_is_left_alone(queue):
    queue.check("queue")
    with closing(sqlite3.connect(queue.path / "queue.db")) as database:
        database.execute("PRAGMA user_version = 99")
    before = (queue.path / "queue.db").read_bytes()
    assert "Upgrade rte" in queue.refuse("submit", "true")
    assert (queue.path / "queue.db").read_bytes() == before
