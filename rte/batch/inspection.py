"""``rte ps``, ``stacks`` and ``kill``, for an mpirun of this host or a batch job on any host."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from sqlite3 import Row
from typing import Any

import psutil

from rte.base.errors import RteError
from rte.batch import launch, store, transitions
from rte.batch.embedded import manager_lock
from rte.batch.jobs import Jobs
from rte.batch.model import RUNNING, SLURM, JobId, label
from rte.batch.task import runfile
from rte.launcher.head import client

_MARK = "@rte-look-1@"


def ps(text: str | None) -> list[dict[str, Any]]:
    """Describe the mpiruns of the job that a word names, or else all of this host's."""
    if name := _batch_job(text):
        return _look("ps", name)
    described = client.describe([client.find(text)] if text else client.running_jobs())
    _relabel(described)
    return described


def stacks(text: str | None) -> list[dict[str, Any]]:
    name = _batch_job(text)
    groups = _look("stacks", name) if name else list(client.find(text).ask("stacks"))
    for frames in (frames for group in groups for frames in group["threads"][:1]):
        if frames[1:] and (frames[0]["file"], frames[0]["line"]) == launch.LOADER_FRAME:
            del frames[0]
    return groups


def kill(text: str) -> tuple[str, int | None]:
    """Return the job's id, and its mpirun's pid unless it is a batch job, once it has gone."""
    if name := _batch_job(text):
        with Jobs() as jobs:
            jobs.cancel([name])
        return str(name), None
    found = client.find(text)
    found.kill()
    return found.id, found.pid


def main(what: str, mark: str) -> None:
    """Answer `_ask`, on another host."""
    print(_MARK + json.dumps(_here(what, mark, None)))


def _batch_job(text: str | None) -> JobId | None:
    """Return the batch job that a word names. An active one outranks an mpirun's pid."""
    if not text or not store.exists() or (name := JobId.read(text)) is None:
        return None
    others = {word for job in client.running_jobs() for word in (job.id, str(job.pid))}
    try:
        with store.Store() as opened, opened.reading():
            if not opened.rows("SELECT 1 FROM jobs WHERE id = ?", name.job):
                return None
            ended = transitions.has_ended(opened, name)
    except RteError:
        if text in others:  # a plain mpirun does not depend on the queue
            return None
        raise
    return None if ended and text in others else name


def _relabel(described: Sequence[dict[str, Any]]) -> None:
    """Give the mpiruns of this host's batch jobs the ids of those jobs."""
    if not described or not store.exists():
        return
    with suppress(RteError), store.Store() as opened, opened.reading():  # they are listed anyhow
        for task in opened.rows(f"{transitions.TASKS} WHERE state = ?", RUNNING):
            for job in described:
                if _belongs(job["pid"], transitions.mark_of(task), _task_runner(opened, task)):
                    _name(job, task)


def _look(what: str, name: JobId) -> list[dict[str, Any]]:
    """Return what the mpiruns of a job's running tasks answer to "ps" or to "stacks"."""
    found = []
    with Jobs() as jobs:
        jobs.refresh([name])
        with jobs.store.reading():
            tasks = transitions.tasks(jobs.store, name)
        running = [task for task in tasks if task["state"] == RUNNING]
        if not running:
            raise RteError(f"job {name} is not running.", f"'rte status {name}' says more.")
        if what == "stacks" and running[1:]:
            first = label(name.job, running[0]["number"])
            raise RteError(f"several tasks of job {name} are running.", f"Name one, as {first}.")
        for task in running:
            answers = _ask(jobs, task, what)
            for job in answers if what == "ps" else ():
                _name(job, task)
            found += answers
    if not found:
        raise RteError(f"job {name} is running, but it has no mpirun at the moment.")
    return found


def _ask(jobs: Jobs, task: Row, what: str) -> list[dict[str, Any]]:
    mark, details = transitions.mark_of(task), transitions.details_of(task)
    if task["scheduler"] == SLURM:
        from rte.batch.quoting import words
        from rte.batch.slurm.environment import WITHOUT_A_JOB
        from rte.batch.slurm.tracking import on_cluster, read_records

        shell = jobs.shell(details["via"])
        folder = details["records"]
        story = read_records(shell, [folder]).get((folder, task["number"]))
        if not story or not (start := story.start):
            return []
        srun = ["srun", f"--jobid={start['slurm_id']}", f"--nodelist={start['node']}", "--overlap"]
        srun += ["--nodes=1", "--ntasks=1", "--chdir=/", "--mpi=none"]
        step = manager_lock.helper("look", what, mark, python=start["python"])
        script = f"{WITHOUT_A_JOB}; {on_cluster(details.get('cluster'), words([*srun, *step]))}"
        return _answer(shell.check(script, "srun").lines)
    if not details.get("once") or (first := transitions.seats_of(task)[0]).local:
        return _here(what, mark, _task_runner(jobs.store, task))

    from rte.batch.embedded import remote_script

    argv = remote_script.on(first, "/", sys.executable, "look", what, mark)
    env = os.environ | {"RTE_ALLOCATION": task["seats"]}
    done = subprocess.run(argv, env=env, input="", capture_output=True, text=True)
    if done.returncode:
        raise RteError(done.stderr.strip().removeprefix("mpirun: "))
    return _answer(done.stdout.splitlines())


def _answer(lines: Sequence[str]) -> list[dict[str, Any]]:
    marked = (line.removeprefix(_MARK) for line in lines if line.startswith(_MARK))
    return list(json.loads(next(marked, "[]")))


def _here(what: str, mark: str, task_runner: int | None) -> list[dict[str, Any]]:
    ours = [job for job in client.running_jobs() if _belongs(job.pid, mark, task_runner)]
    if what == "ps":
        return client.describe(ours)
    return [group for job in ours for group in job.ask("stacks")]


def _task_runner(opened: store.Store, task: Row) -> int | None:
    story = task["run"] and runfile.read(opened.run_file(task["run"]))
    return int(story.start["pid"]) if story and story.start else None


def _belongs(pid: int, mark: str, task_runner: int | None) -> bool:
    """An ``mpirun --queue`` was started without the mark, but it is its own task runner."""
    environment: Mapping[str, str] = {}
    with suppress(psutil.Error):
        environment = psutil.Process(pid).environ()
    return pid == task_runner or environment.get("RTE_TASK") == mark


def _name(job: dict[str, Any], task: Row) -> None:
    job["id"] = label(task["job"], task["number"])
    job["command"] = transitions.programs_of(transitions.details_of(task))
