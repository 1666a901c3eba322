"""Every change to a job's state. Each function belongs inside one of the store's transactions.

pending ─► running ─► completed, failed, timeout, cancelled or lost
   ▲──────────┘       when it never began, or failed or was lost with a retry left
"""

from __future__ import annotations

import json
import os
import signal
import time
from contextlib import suppress
from itertools import groupby

from rte.base.errors import RteError
from rte.base.processes import signal_process
from rte.batch.embedded import policy
from rte.batch.model import (
    CANCELLED,
    FAILED,
    LOCAL,
    LOST,
    NO_INDEX,
    PENDING,
    RUNNING,
    STATUS,
    JobId,
    Need,
    Outcome,
    Request,
    Seat,
    label,
)
from rte.batch.task import outputs, runfile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from sqlite3 import Row
    from typing import Any

    from rte.batch.store import Store
    from rte.batch.task.program import Program

TASKS = "SELECT * FROM tasks JOIN jobs ON id = job"
BY_STATE = "tasks INDEXED BY tasks_by_state"  # or SQLite would read through a whole array
IS_ACTIVE = "state IN ('pending', 'running')"
BY_REQUEST = "it was cancelled"


def need_of(row: Row) -> Need:
    return Need(*(row[name] for name in ("ranks", "nodes", "cpus", "gpus", "memory", "seconds")))


def seats_of(task: Row) -> list[Seat]:
    return [Seat(**seat) for seat in json.loads(task["seats"] or "[]")]


def details_of(row: Row) -> dict[str, Any]:
    return dict(json.loads(row["details"]))


def programs_of(details: Mapping[str, Any]) -> list[list[str]]:
    """Return the words of each program. Only ``mpirun --queue`` can have several."""
    if not details.get("foreground"):
        return [details["command"]]
    return [list(words) for colon, words in groupby(details["command"], ":".__eq__) if not colon]


def holders(store: Store) -> list[Row]:
    """Return the tasks that hold slots of the pool."""
    return store.rows(f"{TASKS} WHERE state = ? AND scheduler = ?", RUNNING, LOCAL)


def holding(task: Row) -> policy.Running:
    placement = {seat.host: seat.ranks for seat in seats_of(task)}
    deadline = task["started"] + (task["seconds"] or float("inf"))
    return policy.Running(need_of(task), placement, deadline)


def mark_of(task: Row) -> str:
    """Return the RTE_TASK of the task's processes."""
    return f"{task['token']}{task['number']:+}"


def tasks(store: Store, name: JobId, condition: str = "1") -> list[Row]:
    """Return the tasks that an id stands for, or those of them that meet an SQL condition."""
    job_of(store, name)
    return store.rows(f"{TASKS} WHERE {_of(name)} AND {condition} ORDER BY number")


def job_of(store: Store, name: JobId) -> Row:
    """Return the row of an id's job. An id that is not the user's is refused."""
    if not (found := store.rows(f"{TASKS} WHERE {_of(name)} LIMIT 1")):
        raise RteError(f"you have no job {name}.", "'rte queue' and 'rte history' list yours.")
    return found[0]


def next_pending(store: Store, job: int) -> Row:
    query = f"SELECT * FROM {BY_STATE} JOIN jobs ON id = job WHERE state = ? AND job = ?"
    return store.rows(f"{query} ORDER BY number LIMIT 1", PENDING, job)[0]


def has_ended(store: Store, name: JobId) -> bool:
    return not store.rows(f"SELECT 1 FROM {BY_STATE} WHERE {IS_ACTIVE} AND {_of(name)} LIMIT 1")


def has_work(store: Store) -> bool:
    """Whether the embedded queue has a task that has not ended."""
    return bool(store.rows(f"{TASKS} WHERE {IS_ACTIVE} AND scheduler = ? LIMIT 1", LOCAL))


def reserve_id(store: Store) -> int:
    """Take an id for a job that may or may not be added."""
    store.rows("INSERT INTO jobs VALUES (NULL, '', '', 0, 0, 0, 0, 0, 0, 0, 0, 0, '')")
    store.rows("DELETE FROM jobs WHERE id = last_insert_rowid()")
    return _last_id(store)


def _last_id(store: Store) -> int:
    return int(store.rows("SELECT last_insert_rowid()")[0][0])


def describe(request: Request, program: Program, directory: str) -> dict[str, Any]:
    """Return the `details` of a submitted job."""
    return {
        "name": request.name,
        "command": program.argv(),
        "once": program.once,
        "directory": directory,
        "output": outputs.pattern(request, request.name or "", directory),
    }


def add(store: Store, request: Request, details: Mapping[str, object], **columns: object) -> int:
    """Add a job, and return its id.

    `details` has name, command, once, directory and output; for ``mpirun --queue`` foreground;
    and for Slurm slurm_id, cluster, via and records.
    """
    row = {
        "scheduler": LOCAL,
        "token": os.urandom(8).hex(),
        "submitted": time.time(),
        **request.need().as_dict(),
        "array_limit": request.array and request.array.limit,
        "retries": request.retries,
        "details": json.dumps(details),
        **columns,
    }
    marks = ", ".join("?" * len(row))
    store.rows(f"INSERT INTO jobs ({', '.join(row)}) VALUES ({marks})", *row.values())
    job = _last_id(store)
    store.db.executemany(
        "INSERT INTO tasks (job, number, state) VALUES (?, ?, ?)",
        ((job, i, PENDING) for i in (request.array.indexes() if request.array else [NO_INDEX])),
    )
    return job


def prerequisites(store: Store, request: Request, scheduler: str) -> list[JobId]:
    """Return the jobs of ``--after``, having checked that they are this scheduler's."""
    names = [JobId.parse(text) for texts in request.after for text in texts.split(",")]
    for name in names:
        if (theirs := job_of(store, name)["scheduler"]) != scheduler:
            raise RteError(
                f"job {name} is --on {theirs}, so a job --on {scheduler} cannot wait for it.",
                remedy=f"Run: rte wait {name} && rte submit ...",
            )
    return names


def failure_of(store: Store, name: JobId) -> Row | None:
    """Return the first of a job's tasks that has ended badly."""
    bad = "state IN ('failed', 'timeout', 'cancelled', 'lost')"
    query = f"SELECT * FROM {BY_STATE} WHERE {bad} AND {_of(name)} ORDER BY number LIMIT 1"
    return next(iter(store.rows(query)), None)


def wait_for(store: Store, job: int, names: Sequence[JobId]) -> None:
    for name in names:
        store.rows("INSERT INTO waits VALUES (?, ?, ?)", job, name.job, name.index)
    _follow_up(store, [name.job for name in names])


def start(store: Store, task: Row, run: str, seats: Sequence[Seat]) -> None:
    update(
        store,
        task,
        state=RUNNING,
        attempts=task["attempts"] + 1,
        run=run,
        seats=json.dumps([seat.as_dict() for seat in seats]),
        hosts=",".join(seat.host for seat in seats),
        started=time.time(),
    )


def finish(store: Store, task: Row, outcome: Outcome) -> None:
    _end(store, task, outcome)
    _follow_up(store, [task["job"]])


def cancel(store: Store, name: JobId) -> None:
    """A task that is running, or is Slurm's, is only marked: it has ended when that is seen."""
    for task in tasks(store, name, IS_ACTIVE):
        if task["state"] == PENDING and task["scheduler"] == LOCAL:
            _end(store, task, Outcome.imposed(CANCELLED, BY_REQUEST))
        else:
            update(store, task, cancelled=1)
    _follow_up(store, [name.job])


def interrupt(store: Store, task: Row) -> None:
    """Tell a task's runner to stop it. While the file is locked, the pid is still its own."""
    story = runfile.read(store.run_file(task["run"]))
    if story and story.alive and story.start and not story.outcome:
        signal_process(story.start["pid"], signal.SIGTERM)


def collect(store: Store) -> None:
    """Record what became of every run whose task runner has gone. Any process may do this."""
    for task in store.rows(f"{TASKS} WHERE run IS NOT NULL"):
        story = runfile.read(store.run_file(task["run"]))
        if story and story.alive:
            continue
        foreground = details_of(task).get("foreground")
        if story and story.outcome:
            outcome = story.outcome
        elif foreground and task["state"] == PENDING:
            outcome = Outcome.imposed(CANCELLED, "its mpirun left while it waited")
        elif story and not story.start and not foreground:
            outcome = Outcome(PENDING, 0)
        else:
            _kill_orphans(task)
            cause = "its host went down, or the process that watched over it was killed"
            outcome = Outcome.imposed(LOST, cause)
        for host, why in outcome.down.items():
            query = "UPDATE hosts SET trouble = ?, checked = ? WHERE name = ?"
            store.rows(query, why, time.time(), host)

        again = outcome.state in (FAILED, LOST) and task["attempts"] <= task["retries"]
        if task["cancelled"] or not (again or outcome.state == PENDING):
            finish(store, task, outcome)
        else:
            store.delete_afterwards(store.run_file(task["run"]))
            nothing = dict.fromkeys(("run", "seats", "hosts", "started"))
            update(store, task, state=PENDING, attempts=task["attempts"] - (not again), **nothing)


def sweep(store: Store) -> None:
    """Delete the files of processes that died before their transaction ended, or just after."""
    for name in os.listdir(store.captured("")):
        if name.isdigit() and has_ended(store, JobId(int(name))):
            os.unlink(store.captured(name))
    for name in os.listdir(store.run_file("")):
        if not store.rows("SELECT 1 FROM tasks WHERE run = ?", name):
            store.delete_afterwards(store.run_file(name))


def update(store: Store, task: Row, **columns: object) -> None:
    changes = ", ".join(f"{name} = ?" for name in columns)
    query = f"UPDATE tasks SET {changes} WHERE job = ? AND number = ?"
    store.rows(query, *columns.values(), task["job"], task["number"])


def _of(name: JobId) -> str:
    """Return the SQL condition for an id's tasks."""
    return f"job = {name.job:d}" + ("" if name.index is None else f" AND number = {name.index:d}")


def _end(store: Store, task: Row, outcome: Outcome) -> None:
    if task["cancelled"]:
        outcome = outcome.replace(state=CANCELLED, status=STATUS[CANCELLED], cause=BY_REQUEST)
    if task["run"]:
        store.delete_afterwards(store.run_file(task["run"]))
    update(
        store,
        task,
        state=outcome.state,
        status=outcome.status,
        cause=outcome.cause.encode(errors="replace").decode(),
        ended=outcome.ended or time.time(),
        cpu_seconds=outcome.cpu_seconds,
        peak_memory=outcome.peak_memory,
        run=None,
        seats=None,
    )


def _follow_up(store: Store, changed: list[int]) -> None:
    """Release or cancel the jobs that wait for these, and forget what ended jobs captured."""
    while changed:
        job = changed.pop()
        if has_ended(store, JobId(job)):
            store.delete_afterwards(store.captured(job))
            store.rows("DELETE FROM waits WHERE job = ?", job)
        for (number,) in store.rows("SELECT DISTINCT number FROM waits WHERE needs = ?", job):
            bad = failure_of(store, JobId(job, number))
            if bad is None and not has_ended(store, JobId(job, number)):
                continue
            these = "FROM waits WHERE needs = ? AND number IS ?"
            if bad:
                cause = f"job {label(job, bad['number'])}, which it waited for, did not succeed"
                for (waiter,) in store.rows(f"SELECT job {these}", job, number):
                    for task in tasks(store, JobId(waiter), IS_ACTIVE):
                        _end(store, task, Outcome.imposed(CANCELLED, cause))
                    changed.append(waiter)
            store.rows(f"DELETE {these}", job, number)


def _kill_orphans(task: Row) -> None:
    """What outlived its task runner must not share the slots with the next job."""
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("RTE_TASK") == mark_of(task) and process.pid != os.getpid():
                process.kill()
