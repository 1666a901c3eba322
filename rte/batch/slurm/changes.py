"""Slurm's part of `rte.batch.control`. Each function takes tasks of one job, and skips others'."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from sqlite3 import Row

from rte.base.errors import RteError
from rte.batch import transitions
from rte.batch.captures import Capture
from rte.batch.jobs import Jobs
from rte.batch.model import NO_INDEX, SLURM, JobId
from rte.batch.quoting import word, words
from rte.batch.slurm.task import LIMITS
from rte.batch.slurm.tracking import on_cluster
from rte.batch.store import Store

# What scontrol says of those of an array's tasks that have moved on.
_TOO_LATE = r"(?i)already (finished|completing)|no longer pending"


def hold(jobs: Jobs, tasks: Sequence[Row]) -> None:
    _scontrol(jobs, tasks, "uhold", "{}")


def release(jobs: Jobs, tasks: Sequence[Row]) -> None:
    if transitions.details_of(tasks[0]).get("nice_at_release"):
        for nice in {task["nice"] for task in tasks}:
            alike = [task for task in tasks if task["nice"] == nice]
            _scontrol(jobs, alike, "update", "JobId={}", f"Nice={nice}")
    _scontrol(jobs, tasks, "release", "{}")


def requeue(jobs: Jobs, tasks: Sequence[Row]) -> None:
    _scontrol(jobs, tasks, "update", "JobId={}", "Requeue=1")
    _scontrol(jobs, tasks, "requeue", "{}")


def update(
    jobs: Jobs,
    tasks: Sequence[Row],
    seconds: float | None,
    priority: int | None,
    throttle: int | None,
) -> None:
    if not tasks or tasks[0]["scheduler"] != SLURM:
        return
    details = transitions.details_of(tasks[0])
    if seconds:
        _scontrol(jobs, tasks, "update", "JobId={}", f"TimeLimit={math.ceil(seconds / 60)}")
    if priority is not None:
        if free := [task for task in tasks if not task["held"]]:
            _scontrol(jobs, free, "update", "JobId={}", f"Nice={-priority}")
        if len(free) < len(tasks):  # in Slurm 22.05 that would release them, so it has to wait
            with jobs.store.writing():
                changed = json.dumps(details | {"nice_at_release": True})
                jobs.store.rows(
                    "UPDATE jobs SET details = ? WHERE id = ?", changed, tasks[0]["job"]
                )
    if throttle is not None:
        whole = f"JobId={details['slurm_id']}"
        _scontrol(jobs, tasks, "update", whole, f"ArrayTaskThrottle={throttle}")
    if seconds:  # a task keeps its own time, to the second
        lines = words(f"{task['number']} {seconds}" for task in tasks)
        folder = word(details["records"])
        script = f"umask 077; mkdir -p {folder} && printf '%s\\n' {lines} >>{folder}/{LIMITS}"
        jobs.shell(details["via"]).check(script, "mkdir")


def rerun(store: Store, tasks: Sequence[Row], capture: Capture) -> None:
    from rte.batch.slurm import sbatch  # jinja2 is slow to import

    sbatch.rerun(store, tasks, capture)


def _scontrol(jobs: Jobs, tasks: Sequence[Row], *arguments: str) -> None:
    """``{}`` stands for the tasks. To name a whole array by its parts would split it up."""
    if tasks[0]["scheduler"] != SLURM:
        return
    details, numbers = transitions.details_of(tasks[0]), [task["number"] for task in tasks]
    with jobs.store.reading():
        active = transitions.tasks(jobs.store, JobId(tasks[0]["job"]), transitions.IS_ACTIVE)
    is_whole = numbers == [NO_INDEX] or len(numbers) >= len(active)
    name = JobId(int(details["slurm_id"]), among=() if is_whole else tuple(numbers))
    command = words(["scontrol", *(each.format(name) for each in arguments)])
    shell = jobs.shell(details["via"])
    reply = shell.run(on_cluster(details.get("cluster"), command))
    said = [line for line in (*reply.lines, *reply.errors.splitlines()) if line.strip()]
    if reply.status and (refusals := [line for line in said if not re.search(_TOO_LATE, line)]):
        raise RteError(f"scontrol failed {shell.where}:", "\n  ".join(refusals))
