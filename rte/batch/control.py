"""Changing jobs after their submission, whichever scheduler has them."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from sqlite3 import Row

from rte.base.errors import RteError, UsageError
from rte.base.text import numbered, whole
from rte.batch import captures, script_options, transitions
from rte.batch.captures import Capture
from rte.batch.embedded import manager_lock, results
from rte.batch.jobs import Jobs
from rte.batch.model import ACTIVE, LOCAL, NO_INDEX, SLURM, JobId, Request
from rte.batch.slurm import changes
from rte.batch.task import runfile, snapshot
from rte.batch.task.program import Program
from rte.launcher.head.apps import OF_THIS_HOST

_PENDING, _RUNNING = "state = 'pending'", "state = 'running'"


def hold(jobs: Jobs, names: Sequence[JobId]) -> None:
    for tasks in _chosen(jobs, names, _PENDING, "is not waiting"):
        changes.hold(jobs, tasks)
        _set(jobs, tasks, _PENDING, held=1)


def release(jobs: Jobs, names: Sequence[JobId]) -> None:
    for tasks in _chosen(jobs, names, f"{_PENDING} AND held", "is not held"):
        changes.release(jobs, tasks)
        _set(jobs, tasks, _PENDING, held=0)


def requeue(jobs: Jobs, names: Sequence[JobId]) -> None:
    """Have running tasks stop, and wait in the queue again. This does not wait for that."""
    for tasks in _chosen(jobs, names, _RUNNING, "is not running"):
        _refuse_foreground(tasks[0], "be requeued")
        if tasks[0]["scheduler"] == SLURM:
            changes.requeue(jobs, tasks)
        else:
            _set(jobs, tasks, _RUNNING, recalled=1)  # the manager then stops them


def update(
    jobs: Jobs,
    names: Sequence[JobId],
    seconds: float | None = None,
    priority: int | None = None,
    throttle: int | None = None,
) -> None:
    """A `throttle` of 0 is none. Tasks that have failed are changed too, for their rerun."""
    if throttle is not None and whole(str(throttle)) is None:
        raise UsageError(f"the throttle must be a whole number, not {throttle!r}.")
    store = jobs.store
    for tasks in _chosen(jobs, names, "state != 'completed'", "has completed"):
        job = tasks[0]["job"]
        if throttle is not None and tasks[0]["number"] == NO_INDEX:
            raise UsageError(f"job {job} is no array, so it has no --throttle.")
        if seconds:
            _refuse_foreground(tasks[0], "be given another time limit")
        changes.update(
            jobs, [t for t in tasks if t["state"] in ACTIVE], seconds, priority, throttle
        )
        with store.writing():
            for task in transitions.tasks(store, _name_of(tasks)):
                run = task["run"] and store.run_file(task["run"])
                if seconds and run and not runfile.set_time_limit(run, seconds):
                    raise RteError(f"an earlier rte started job {job}, and keeps its limit.")
                if seconds:
                    transitions.update(store, task, time_limit=seconds)
                if priority is not None:
                    transitions.update(store, task, nice=-priority)
            if throttle is not None:
                store.rows("UPDATE jobs SET array_limit = ? WHERE id = ?", throttle or None, job)
        _wake(jobs, tasks)


def rerun(jobs: Jobs, names: Sequence[JobId], fresh: bool = False) -> None:
    """Queue again the tasks that ended badly. With `fresh`, their files are captured anew."""
    store = jobs.store
    for tasks in _chosen(
        jobs,
        sorted(names, key=lambda name: name.job),
        transitions.IS_BAD,
        "has no task that failed",
    ):
        job, details = tasks[0]["job"], transitions.details_of(tasks[0])
        _refuse_foreground(tasks[0], "be rerun")
        if tasks[0]["scheduler"] == SLURM:
            with store.reading():
                _require_ended(jobs, job, "On Slurm, a rerun")
            capture = captures.restore(store, job)
            with _as_submitted(capture):
                changes.rerun(store, tasks, _revised(job, capture, fresh))
            continue
        with store.writing():
            if fresh:
                _require_ended(jobs, job, "--fresh")
            if transitions.has_ended(store, JobId(job)):
                capture = captures.restore(store, job)
                with _as_submitted(
                    capture.replace(env=capture.env | {"PWD": details["directory"]})
                ):
                    capture = _revised(job, capture, fresh)
                store.rows("UPDATE jobs SET reruns = reruns + 1 WHERE id = ?", job)
                captures.write(captures.path(store, job), capture)
            if failed := transitions.tasks(store, _name_of(tasks), transitions.IS_BAD):
                transitions.rerun(store, failed)
        _wake(jobs, tasks)


def _chosen(jobs: Jobs, names: Sequence[JobId], condition: str, otherwise: str) -> list[list[Row]]:
    """Return, job by job, the named tasks that meet an SQL condition. Each job must have some."""
    jobs.refresh(names)
    found: dict[int, dict[int, Row]] = {}
    with jobs.store.writing():
        results.collect(jobs.store)  # one that has ended keeps its result
        for name in names:
            tasks = transitions.tasks(jobs.store, name, condition)
            found.setdefault(name.job, {}).update({task["number"]: task for task in tasks})
    for name in names:
        if not found[name.job]:
            raise RteError(f"job {name} {otherwise}.", f"'rte status {name}' says more.")
    return [list(tasks.values()) for tasks in found.values()]


def _name_of(tasks: Sequence[Row]) -> JobId:
    return JobId(tasks[0]["job"], among=tuple(task["number"] for task in tasks))


def _set(jobs: Jobs, tasks: Sequence[Row], condition: str, **columns: object) -> None:
    """They may have moved on since they were chosen."""
    with jobs.store.writing():
        for task in transitions.tasks(jobs.store, _name_of(tasks), condition):
            transitions.update(jobs.store, task, **columns)
    _wake(jobs, tasks)


def _wake(jobs: Jobs, tasks: Sequence[Row]) -> None:
    if tasks[0]["scheduler"] == LOCAL:
        manager_lock.wake(jobs.store.path)


def _refuse_foreground(task: Row, action: str) -> None:
    if transitions.details_of(task).get("foreground"):
        raise RteError(f"job {task['job']} is an 'mpirun --queue', so it cannot {action}.")


def _require_ended(jobs: Jobs, job: int, what: str) -> None:
    if not transitions.has_ended(jobs.store, JobId(job)):
        raise RteError(
            f"job {job} has tasks that have not ended. {what} is for a job that has.",
            remedy=f"Run 'rte wait {job}' or 'rte cancel {job}' first.",
        )


def _revised(job: int, capture: Capture, fresh: bool) -> Capture:
    program = capture.program
    if fresh:
        program, request = program.reread(), capture.request or Request()
        if _option_lines(program) != _option_lines(capture.program):
            raise RteError(
                f"the options in {program.path} have changed, but a rerun keeps job {job}'s own.",
                remedy="Submit it anew; or undo that edit, and use 'rte update' for more time.",
            )
        known, directory = snapshot.paths(program.code), request.first_directory()
        code = {} if request.live_code else snapshot.take(program, known, directory)
        return capture.replace(program=program.replace(code=code))
    edited = [program.path] * (program.reread() != program)
    if edited := edited or snapshot.changed(program.code, ".", captured=True):
        notice = f"{edited[0]} has changed, but job {job} runs as it was submitted"
        print(f"rte: {notice}. --fresh takes the files as they are now.", file=sys.stderr)
    return capture


def _option_lines(program: Program) -> list[str]:
    """A script may write another job's script, whose lines are not its own."""
    lines = script_options.outside_here_documents(list(numbered("", program.source or "")))
    return [line for _, line in lines if re.match(r"#(SBATCH|(?i:rte))\s", line)]


@contextmanager
def _as_submitted(capture: Capture) -> Iterator[None]:
    """Stand where the submitter stood, but in this login."""
    ours, own = dict(os.environ), re.compile(OF_THIS_HOST, re.VERBOSE).fullmatch
    env = {name: value for name, value in capture.env.items() if not own(name)}
    here, umask = os.open(".", os.O_PATH), os.umask(capture.umask)
    try:
        os.environ.clear()
        os.environ.update(env | {name: value for name, value in ours.items() if own(name)})
        try:
            os.chdir(env["PWD"])
        except OSError as error:
            raise RteError(f"cannot enter {env['PWD']!r}: {error.strerror}.") from None
        yield
    finally:
        os.environ.clear()
        os.environ.update(ours)
        os.umask(umask)
        os.fchdir(here)
        os.close(here)
