"""The process that runs one attempt at a task of the embedded queue, and writes down its end.

It needs neither the manager nor the database, so it outlives the one and works when the other
cannot be written.
"""

from __future__ import annotations

import gc
import json
import os
import sys
import time
from contextlib import suppress
from sqlite3 import Row
from subprocess import DEVNULL
from typing import Any

from rte.base import linux, processes
from rte.batch import launch, transitions
from rte.batch.embedded import manager_lock, remote_script
from rte.batch.model import (
    CAPTURE_VERSION,
    FAILED,
    LOST,
    NO_INDEX,
    PENDING,
    TIMEOUT,
    Outcome,
    Seat,
    label,
)
from rte.batch.store import Store
from rte.batch.task import outputs
from rte.batch.task.program import Program
from rte.batch.task.runfile import RunFile
from rte.batch.task.supervisor import Supervisor
from rte.launcher import gpus
from rte.launcher.pls.local import retitle

_REVIVE_SECONDS = 2.0


def fork(store: Store, task: Row, run: RunFile) -> None:
    if os.fork():
        return
    try:
        gc.freeze()  # the manager's garbage must not close descriptors whose numbers we reuse
        os.setsid()
        processes.close_all_but(run.fd)
        retitle(f"rte-job {label(task['job'], task['number'])}".encode())
        _live(store, task, run)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        sys.stderr.flush()
        time.sleep(1)  # if it never began, it will be started again
    finally:
        os._exit(0)


def variables(queue: str, task: Row) -> dict[str, str]:
    """Return what tells a task's processes who and where they are."""
    seats = transitions.seats_of(task)
    env = {
        "RTE_JOB_ID": str(task["job"]),
        "RTE_JOB_NAME": transitions.details_of(task)["name"],
        "RTE_JOB_ATTEMPT": str(task["attempts"]),
        "RTE_ALLOCATION": task["seats"],
        "RTE_QUEUE": queue,
        "RTE_TASK": transitions.mark_of(task),
    }
    if task["number"] != NO_INDEX:
        env["RTE_ARRAY_INDEX"] = str(task["number"])
    if seats[0].local and seats[0].gpus is not None:
        env |= gpus.variables(seats[0].gpus, env)
    return env


def _live(store: Store, task: Row, run: RunFile) -> None:
    supervisor = Supervisor()
    supervisor.loop.every(_REVIVE_SECONDS, lambda: _rouse(store.path, quietly=True))
    run.begin()
    try:
        outcome = _attempt(store, task, supervisor)
    except OSError as error:
        outcome = Outcome(FAILED, 1, f"it could not start: {error.filename}: {error.strerror}")
    while True:
        with suppress(OSError):  # a copy-on-write file system needs room even to overwrite
            run.end(outcome)
            break
        time.sleep(1)
    run.close()
    _rouse(store.path, quietly=False)


def _rouse(queue: str, quietly: bool) -> None:
    linux.adopt_orphans(False)  # a new manager must not become one of the job's processes
    (manager_lock.revive if quietly else manager_lock.wake)(queue)
    linux.adopt_orphans()


def _attempt(store: Store, task: Row, supervisor: Supervisor) -> Outcome:
    with open(store.captured(task["job"])) as file:
        captured: dict[str, Any] = json.load(file)
    if captured["version"] > CAPTURE_VERSION:
        return Outcome(FAILED, 1, "it was submitted by a later release of rte than its manager's")
    details, need, seats = (
        transitions.details_of(task),
        transitions.need_of(task),
        transitions.seats_of(task),
    )
    program = Program(**captured["program"])
    # Once a script has begun it cannot be taken back, so its other hosts are tried first.
    if program.once and len(seats) > 1 and (down := unreachable(seats)):
        return Outcome(PENDING, 0, down=down)

    env = captured["env"] | launch.thread_pools(captured["env"], need) | variables(store.path, task)
    env["PWD"] = details["directory"]
    os.umask(captured["umask"])
    os.chdir(details["directory"])
    path = outputs.path(details["output"], task["job"], task["number"])
    fresh = os.O_TRUNC * (task["attempts"] == 1)
    output = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | fresh, 0o666)
    supervisor.limit(need.seconds)
    is_remote = program.once and not seats[0].local
    if is_remote:
        outcome = remote_script.run(supervisor, program, seats[0], env, captured["python"], output)
    else:
        argv, more, fds = launch.command(program, need, captured["python"])
        streams = {"stdin": DEVNULL, "stdout": output, "stderr": output, "pass_fds": fds}
        outcome = supervisor.run(argv, env | more, **streams)

    no_rank_began = (is_remote or not program.once) and not supervisor.reports.launches
    if outcome.status == 1 and no_rank_began and (down := unreachable(seats)):
        return Outcome(PENDING, 0, down=down)
    if outcome.state in (TIMEOUT, LOST):
        with suppress(OSError):
            why = outcome.cause if outcome.state == TIMEOUT else "it was told to stop"
            os.write(output, f"rte: job {label(task['job'], task['number'])}: {why}.\n".encode())
    return outcome


def unreachable(seats: list[Seat]) -> dict[str, str]:
    if all(seat.local for seat in seats):
        return {}
    from rte.batch.embedded import probe

    return probe.unreachable(seats)
