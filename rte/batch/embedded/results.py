"""From run files into the database. Each function belongs inside one of its transactions."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from sqlite3 import Row

from rte.batch import captures, transitions
from rte.batch.model import CANCELLED, FAILED, LOST, PENDING, REQUEUED, TIMEOUT, JobId, Outcome
from rte.batch.store import Store
from rte.batch.task import runfile

_MOST_LOSSES = 5  # of a task that is rerunnable, as with Slurm's MaxBatchRequeue


def collect(store: Store) -> None:
    """Record what became of every run whose task runner has gone. Any process may do this."""
    for task in store.rows(f"{transitions.TASKS} WHERE run IS NOT NULL"):
        story = runfile.read(store.run_file(task["run"]))
        if story and story.alive:
            continue
        foreground = transitions.details_of(task).get("foreground")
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

        changes = None if task["cancelled"] or foreground else _again(task, outcome)
        if changes is None:
            transitions.finish(store, task, outcome)
        else:
            store.delete_afterwards(store.run_file(task["run"]))
            nothing = dict.fromkeys(("run", "seats", "hosts", "started"))
            transitions.update(store, task, state=PENDING, recalled=0, **changes, **nothing)


def _again(task: Row, outcome: Outcome) -> dict[str, object] | None:
    """Return what changes as a task goes back into the queue, or None if it has ended."""
    if outcome.state == PENDING:
        return {"attempts": task["attempts"] - 1}
    if outcome.state == REQUEUED or task["recalled"]:
        return {}
    if outcome.state == TIMEOUT and task["requeued"] < task["requeues"]:
        return {"requeued": task["requeued"] + 1}
    retries = task["retries"]
    if outcome.state == LOST and transitions.details_of(task).get("rerunnable"):
        retries = max(retries, _MOST_LOSSES)
    if outcome.state in (FAILED, LOST) and task["retried"] < retries:
        avoid = ",".join(sorted({*task["avoid"].split(","), *outcome.down} - {""}))
        return {"retried": task["retried"] + 1, "avoid": avoid}
    return None


def sweep(store: Store) -> None:
    """Delete the files of processes that died before their transaction ended, or just after."""
    for job, path in captures.listed(store):
        if transitions.has_ended(store, JobId(job)) or path != captures.path(store, job):
            os.unlink(path)
    for name in os.listdir(store.run_file("")):
        if not store.rows("SELECT 1 FROM tasks WHERE run = ?", name):
            store.delete_afterwards(store.run_file(name))


def _kill_orphans(task: Row) -> None:
    """What outlived its task runner must not share the slots with the next job."""
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if (
                process.environ().get("RTE_TASK") == transitions.mark_of(task)
                and process.pid != os.getpid()
            ):
                process.kill()
