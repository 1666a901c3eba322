"""The process that runs one attempt at a task of the embedded queue, and writes down its end.

It needs neither the manager nor the database, so it outlives the one and works when the other
cannot be written.
"""

from __future__ import annotations

import gc
import os
import sys
import time
from contextlib import suppress
from functools import cache
from sqlite3 import Row

from rte.base import linux, processes
from rte.base.errors import RteError
from rte.batch import captures, launch, transitions
from rte.batch.embedded import manager_lock, remote_script
from rte.batch.model import (
    FAILED,
    LOST,
    NO_INDEX,
    PENDING,
    REQUEUED,
    TIMEOUT,
    Outcome,
    Request,
    Seat,
    label,
)
from rte.batch.store import Store
from rte.batch.task import attempt, exports, outputs
from rte.batch.task.program import Program, sends_files
from rte.batch.task.runfile import RunFile
from rte.batch.task.supervisor import Supervisor
from rte.batch.task.time_limit import TimeLimit
from rte.launcher import gpus
from rte.launcher.pls.local import retitle

_REVIVE_SECONDS = 2.0
_KILLED = 137  # as for its memory, which leaves a job no time to say anything


def fork(store: Store, task: Row, run: RunFile) -> None:
    _load_once(is_remote=not transitions.seats_of(task)[0].local)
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


@cache
def _load_once(is_remote: bool) -> None:
    """Import and compile in the manager what would otherwise take most of a short task's time."""
    __import__("ctypes")
    if is_remote:
        __import__("rte.batch.embedded.remote_task")
        script = Program((), "sh", (), once=True)
        exports.for_another_host(script, manager_lock.lasting(os.environ))
        remote_script.ships(script, {})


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
        outcome = _Attempt(store, task, run, supervisor).run()
    except RteError as error:
        outcome = Outcome(FAILED, 1, error.message.removesuffix("."))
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


class _Attempt:
    def __init__(self, store: Store, task: Row, run: RunFile, supervisor: Supervisor) -> None:
        self._queue, self._task, self._run, self._supervisor = store.path, task, run, supervisor
        self._capture = captures.read(captures.path(store, task["job"], task["reruns"]))
        self._request = self._capture.request or Request()
        self._need, self._seats = transitions.need_of(task), transitions.seats_of(task)
        self._limit: TimeLimit | None = None
        self._may_not_have_begun = False

    def run(self) -> Outcome:
        task, capture, seats = self._task, self._capture, self._seats
        # Once a script has begun it cannot be taken back, so its other hosts are tried first.
        if capture.program.once and (down := unreachable(seats[1:])):
            return Outcome(PENDING, 0, down=down)

        details = transitions.details_of(task)
        env = capture.env | launch.thread_pools(capture.env, self._need)
        env |= variables(self._queue, task) | {"PWD": details["directory"]}
        if capture.request:  # a job of the first format was told that its memory has no limit
            env |= attempt.variables(capture.request, self._need)
        os.umask(capture.umask)
        os.chdir(details["directory"])
        fresh = os.O_TRUNC * (task["attempts"] == 1 and not self._request.append)
        path = outputs.of_task(details, task) or os.devnull
        if self._request.sbatch:
            os.makedirs(os.path.dirname(path), exist_ok=True)
        output = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | fresh, 0o666)

        outcome = self._blame_hosts(self._launch(env, output))
        if self._limit and task["requeues"]:
            outcome = self._limit.for_requeueing(outcome)
        is_told = outcome.state == LOST and not outcome.down
        if outcome.state in (TIMEOUT, LOST, REQUEUED) or outcome.status == _KILLED:
            why = "it was told to stop" if is_told else outcome.cause
            attempt.say(output, f"job {label(task['job'], task['number'])}: {why}")
        return outcome

    def _launch(self, env: dict[str, str], output: int) -> Outcome:
        """A script runs on its first host. So does an mpirun that has no other host."""
        supervisor, capture, (first, *others) = self._supervisor, self._capture, self._seats
        program = capture.program
        is_script = program.once and not sends_files(program.argv())
        travels = not first.local and (is_script or not (program.once or others))
        if travels and not remote_script.ships(program, env):
            from rte.batch.embedded.remote_task import RemoteTask

            remote = RemoteTask(supervisor, first, output)
            if isinstance(taken := remote.offer(self._queue, capture, env), Outcome):
                return taken
            if taken:
                self._start_clock()
                return remote.run(capture, self._need, env)

        self._start_clock()
        self._may_not_have_begun = not (is_script and first.local)
        if travels and is_script:
            return remote_script.run(supervisor, program, first, env, capture.python, output)
        ranks_here = self._need.ranks_on(first) if first.local else 0
        return attempt.run(supervisor, program, self._need, capture.python, env, ranks_here, output)

    def _start_clock(self) -> None:
        def seconds() -> float | None:
            return self._run.time_limit() or self._need.seconds

        self._limit = TimeLimit(self._supervisor, seconds, self._request.signal)

    def _blame_hosts(self, outcome: Outcome) -> Outcome:
        """An mpirun that cannot reach a host exits with 1, as a program that fails may."""
        if outcome.state == LOST and outcome.down:  # mpirun leaves out a name's domain
            names = {seat.host.partition(".")[0]: seat.host for seat in self._seats}
            return outcome.replace(down={names.get(h, h): why for h, why in outcome.down.items()})
        never_began = self._may_not_have_begun and not self._supervisor.reports.launches
        of_a_script = self._seats[1:] if self._capture.program.once else []
        suspects = self._seats if never_began else of_a_script
        if outcome.status != 1 or not (down := unreachable(suspects)):
            return outcome
        if never_began:
            return Outcome(PENDING, 0, down=down)
        return Outcome.imposed(LOST, f"lost {', '.join(down)}").replace(down=down)


def unreachable(seats: list[Seat]) -> dict[str, str]:
    if all(seat.local for seat in seats):
        return {}
    from rte.batch.embedded import probe

    return probe.unreachable(seats)
