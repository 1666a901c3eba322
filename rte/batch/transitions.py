"""Every change to a job's state. Each function belongs inside one of the store's transactions.

pending ─► running ─► completed, failed, timeout, cancelled or lost

A running task is pending again if it never began, has a retry left or is requeued. So is one that
has ended badly, when it is rerun.
"""

from __future__ import annotations

import json
import os
import signal
import time
from itertools import groupby

from rte.base.errors import RteError
from rte.base.processes import signal_process
from rte.batch import captures
from rte.batch.model import (
    CANCELLED,
    EACH,
    FAILURE,
    LOCAL,
    NO_INDEX,
    PENDING,
    RUNNING,
    START,
    STATUS,
    SUCCESS,
    JobId,
    Need,
    Outcome,
    Request,
    Seat,
    label,
    with_tuples,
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
IS_BAD = "state IN ('failed', 'timeout', 'cancelled', 'lost')"
BY_REQUEST = "it was cancelled"

_NEED_COLUMNS = "ranks", "nodes", "cpus", "gpus", "memory", "seconds"


def need_of(task: Row | Mapping[str, Any]) -> Need:
    demands = with_tuples(json.loads(task["demands"])) if task["demands"] else {}
    usual: dict[str, Any] = {name: task[name] for name in _NEED_COLUMNS}
    usual["seconds"] = task["time_limit"] or None
    return Need(**usual, **demands)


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


def has_ended(store: Store, name: JobId) -> bool:
    return not store.rows(f"SELECT 1 FROM {BY_STATE} WHERE {IS_ACTIVE} AND {_of(name)} LIMIT 1")


def has_work(store: Store) -> bool:
    """Whether the embedded queue has a task that has not ended."""
    return bool(store.rows(f"{TASKS} WHERE {IS_ACTIVE} AND scheduler = ? LIMIT 1", LOCAL))


def reserve_id(store: Store, least: int = 1) -> int:
    """Take an id for a job that may or may not be added."""
    found = store.rows("SELECT seq FROM sqlite_sequence WHERE name = 'jobs'")
    job = max(least, found[0][0] + 1 if found else 1)
    store.rows("DELETE FROM sqlite_sequence WHERE name = 'jobs'")
    store.rows("INSERT INTO sqlite_sequence VALUES ('jobs', ?)", job)
    return job


def describe(request: Request, program: Program, directory: str) -> dict[str, Any]:
    """Return the `details` of a submitted job."""
    return {
        "name": request.name,
        "command": program.argv(),
        "once": program.once,
        "directory": directory,
        "output": outputs.pattern(request, request.name or "", directory),
    } | {name: value for name in ("rerunnable", "sbatch") if (value := getattr(request, name))}


def add(store: Store, request: Request, details: Mapping[str, object], **columns: object) -> int:
    """Add a job, and return its id.

    `details` has name, command, once, directory and output; for ``mpirun --queue`` foreground;
    and for Slurm slurm_id, cluster, via and records. It may have rerunnable and sbatch.
    """
    need = request.need().as_dict()
    usual = {name: need.pop(name) for name in _NEED_COLUMNS}
    demands = {name: value for name, value in need.items() if value}
    row = {
        "scheduler": LOCAL,
        "token": os.urandom(8).hex(),
        "submitted": time.time(),
        **usual,
        "demands": json.dumps(demands) if demands else None,
        "not_before": request.begin,
        "requeues": request.requeues,
        "array_limit": request.array and request.array.limit,
        "retries": request.retries,
        "details": json.dumps(details),
        **columns,
    }
    marks = ", ".join("?" * len(row))
    store.rows(f"INSERT INTO jobs ({', '.join(row)}) VALUES ({marks})", *row.values())
    job = int(store.rows("SELECT last_insert_rowid()")[0][0])
    alike = PENDING, -request.priority, request.time or 0, request.hold
    store.db.executemany(
        "INSERT INTO tasks (job, number, state, nice, time_limit, held) VALUES (?, ?, ?, ?, ?, ?)",
        ((job, i, *alike) for i in (request.array.indexes() if request.array else [NO_INDEX])),
    )
    return job


def failure_of(store: Store, name: JobId) -> Row | None:
    """Return the first of a job's tasks that has ended badly."""
    query = f"SELECT * FROM {BY_STATE} WHERE {IS_BAD} AND {_of(name)} ORDER BY number LIMIT 1"
    return next(iter(store.rows(query)), None)


def verdict(store: Store, kind: str, name: JobId) -> str | None:
    """Judge a dependency: None while it is open, "" if it is met, or why it never will be."""
    if kind == START:
        pending = f"SELECT 1 FROM {BY_STATE} WHERE state = 'pending' AND {_of(name)} LIMIT 1"
        return None if store.rows(pending) else ""
    bad = failure_of(store, name)
    if bad and kind == SUCCESS:
        return _unmet(name.job, bad["number"])
    if not has_ended(store, name):
        return None
    if kind == FAILURE and not bad:
        return f"job {name}, whose failure it waited for, succeeded"
    return ""


def wait_for(store: Store, job: int, waits: Sequence[tuple[str, JobId]]) -> None:
    if waits:
        rows = ((job, name.job, name.index, kind) for kind, name in waits)
        store.db.executemany("INSERT INTO waits VALUES (?, ?, ?, ?, 0)", rows)
        _begin_to_wait(store, job)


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
    if store.rows("SELECT 1 FROM waits WHERE needs = ? AND kind = ?", task["job"], START):
        _follow_up(store, task["job"], task["number"])


def finish(store: Store, task: Row, outcome: Outcome) -> None:
    _end(store, task, outcome)
    _follow_up(store, task["job"], task["number"])


def cancel(store: Store, name: JobId) -> None:
    """A task that is running, or is Slurm's, is only marked: it has ended when that is seen."""
    for task in tasks(store, name, IS_ACTIVE):
        if task["state"] == PENDING and task["scheduler"] == LOCAL:
            _end(store, task, Outcome.imposed(CANCELLED, BY_REQUEST))
        else:
            update(store, task, cancelled=1)
    _follow_up(store, name.job)


def rerun(store: Store, failed: Sequence[Row]) -> None:
    """Make tasks of one job pending again, with all their retries and dependencies."""
    counts = dict.fromkeys(("cancelled", "recalled", "held", "retried", "requeued"), 0)
    result = ("hosts", "started", "ended", "status", "cause", "cpu_seconds", "peak_memory")
    for task in failed:
        update(store, task, state=PENDING, former_slurm_id=None, **counts, **dict.fromkeys(result))
    store.rows("UPDATE waits SET settled = 0 WHERE job = ?", failed[0]["job"])
    _begin_to_wait(store, failed[0]["job"])


def interrupt(store: Store, task: Row, number: int = signal.SIGTERM) -> None:
    """Have a task's runner stop it, or warn it. While the file is locked, the pid is its own."""
    story = runfile.read(store.run_file(task["run"]))
    if story and story.alive and story.start and not story.outcome:
        signal_process(story.start["pid"], number)


def update(store: Store, task: Row, **columns: object) -> None:
    changes = ", ".join(f"{name} = ?" for name in columns)
    query = f"UPDATE tasks SET {changes} WHERE job = ? AND number = ?"
    store.rows(query, *columns.values(), task["job"], task["number"])


def _of(name: JobId) -> str:
    """Return the SQL condition for an id's tasks."""
    if name.among:
        return f"job = {name.job:d} AND number IN ({', '.join(f'{i:d}' for i in name.among)})"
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


def _begin_to_wait(store: Store, job: int) -> None:
    _mark_blocked(store, job)
    for (needs,) in store.rows("SELECT DISTINCT needs FROM waits WHERE job = ?", job):
        _follow_up(store, needs)


def _follow_up(store: Store, job: int, number: int | None = None) -> None:
    """Release or cancel what waits for a job, of which one task has changed, or any."""
    changed = [(job, number)]
    while changed:
        job, number = changed.pop()
        if has_ended(store, JobId(job)):
            captures.retire(store, job, keep=failure_of(store, JobId(job)) is not None)
            store.rows("UPDATE waits SET settled = 1 WHERE job = ?", job)
        query = "SELECT DISTINCT kind, number FROM waits WHERE needs = ? AND NOT settled"
        for kind, index in store.rows(query, job):
            if (cause := verdict(store, kind, JobId(job, index))) is None and kind != EACH:
                continue
            these = "needs = ? AND kind = ? AND number IS ? AND NOT settled"
            waiters = store.rows(f"SELECT DISTINCT job FROM waits WHERE {these}", job, kind, index)
            if cause is not None:
                store.rows(f"UPDATE waits SET settled = 1 WHERE {these}", job, kind, index)
            for (waiter,) in waiters:
                name = JobId(waiter, number if kind == EACH else None)
                if _cancel_doomed(store, name, job, kind, cause):
                    changed.append((waiter, name.index))
                _mark_blocked(store, waiter, name.index)


def _cancel_doomed(store: Store, waiter: JobId, needs: int, kind: str, cause: str | None) -> bool:
    """Return whether any of the waiter's tasks can now never start."""
    condition = f"state = 'pending' AND {_of(waiter)}"
    if kind == EACH:
        partner = f"FROM tasks AS other WHERE other.job = {needs:d} AND other.number = tasks.number"
        condition += f" AND EXISTS (SELECT 1 {partner} AND other.{IS_BAD})"
    doomed = store.rows(f"{TASKS} WHERE {condition}") if cause or kind == EACH else []
    for task in doomed:
        _end(store, task, Outcome.imposed(CANCELLED, cause or _unmet(needs, task["number"])))
    return bool(doomed)


def _mark_blocked(store: Store, job: int, number: int | None = None) -> None:
    store.rows(
        f"""UPDATE tasks SET blocked = EXISTS (
            SELECT 1 FROM waits WHERE waits.job = tasks.job AND NOT settled AND NOT (
                kind = '{EACH}' AND EXISTS (
                    SELECT 1 FROM tasks AS other WHERE other.job = needs
                    AND other.number = tasks.number AND other.state = 'completed')))
        WHERE state = 'pending' AND {_of(JobId(job, number))}"""
    )


def _unmet(job: int, number: int) -> str:
    return f"job {label(job, number)}, which it waited for, did not succeed"
