"""``rte ps``, ``stacks`` and ``kill``: for an mpirun of this host, or a batch job on any host."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from sqlite3 import Row
from typing import TYPE_CHECKING, Any

from rte.base.errors import RteError
from rte.batch import launch, store, transitions
from rte.batch.embedded import manager_lock
from rte.batch.jobs import Jobs
from rte.batch.model import RUNNING, SLURM, JobId, Seat, label
from rte.batch.task import process_list, runfile
from rte.batch.task.process_list import Found
from rte.batch.task.program import sends_files
from rte.launcher.head import client

if TYPE_CHECKING:
    from rte.batch.slurm.login import Shell

Entries = list[dict[str, Any]]

_MARK = "@rte-look-2@"
_LINE = 500  # srun mixes the longer lines of its tasks
_SLURM = "slurm:"  # before an id, it says whose that is


def ps(text: str | None) -> Entries:
    """Describe the job that a word names; or else this host's mpiruns, and its queue's jobs."""
    if (described := _look_up("ps", text)) is None:
        described = client.describe([client.find(text)] if text else client.running_jobs())
        described = _with_queue(described, everything=not text)
    for rank in (rank for job in described for rank in job["ranks"]):
        rank.setdefault("program", None)
    return described


def stacks(text: str | None) -> Entries:
    if not text and not client.running_jobs() and len(listed := ps(None)) == 1:
        text = listed[0]["id"]
    if (groups := _look_up("stacks", text)) is None:
        groups = list(client.find(text).ask("stacks"))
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


def main(what: str, marks: Sequence[str]) -> None:
    """Answer on another host."""
    text, speaker = json.dumps(process_list.look(what, marks)), os.urandom(4).hex()
    for start in range(0, len(text), _LINE):
        os.write(1, f"{_MARK}{speaker} {text[start : start + _LINE]}|\n".encode())


def _look_up(what: str, text: str | None) -> Entries | None:
    """Return None if the word is for an mpirun of this host."""
    if name := _batch_job(text):
        return _look_at_job(what, name)
    if text and (text.startswith(_SLURM) or text not in _mpirun_names()):
        return _look_at_slurms(what, text)
    return None


def _mpirun_names() -> set[str]:
    return {word for job in client.running_jobs() for word in (job.id, str(job.pid))}


def _batch_job(text: str | None) -> JobId | None:
    """Return the batch job that a word names.

    Our id of an active job comes first, then an mpirun's pid, Slurm's id, and our id of a past job.
    """
    if not text or not store.exists() or (name := JobId.read(text.removeprefix(_SLURM))) is None:
        return None
    is_mpirun = text in _mpirun_names()
    try:
        with store.Store() as opened, opened.reading():
            is_ours = _SLURM not in text and opened.rows(
                "SELECT 1 FROM jobs WHERE id = ?", name.job
            )
            if is_ours and not transitions.has_ended(opened, name):
                return name
            query = (
                f"{transitions.TASKS} WHERE {transitions.IS_ACTIVE} AND scheduler = ? GROUP BY job"
            )
            for job in opened.rows(query, SLURM) if not is_mpirun else ():
                if transitions.details_of(job).get("slurm_id") == str(name.job):
                    return name.replace(job=job["id"])
    except RteError:
        if is_mpirun:  # a plain mpirun does not depend on the queue
            return None
        raise
    return name if is_ours and not is_mpirun else None


def _with_queue(described: Entries, everything: bool) -> Entries:
    """Give this host's mpiruns the ids of their batch jobs; with `everything`, add the others."""
    if not store.exists():
        return described
    with suppress(RteError), Jobs() as jobs:  # the mpiruns are listed anyhow
        with jobs.store.reading():
            running = transitions.holders(jobs.store)
        for task in running[:]:
            mark, runner = transitions.mark_of(task), _task_runner(jobs, task)
            own = [
                j for j in described if j["pid"] == runner or process_list.belongs(j["pid"], mark)
            ]
            if own and _is_script_elsewhere(task):  # that mpirun only carries the script
                described = (
                    [job for job in described if job not in own] if everything else described
                )
            elif own:
                _name(own, task)
                running.remove(task)
        if everything:
            try:
                described += _look("ps", jobs, running)
            except RteError as error:
                print(f"rte: batch jobs may be missing from this list: {error}", file=sys.stderr)
    return described


def _look_at_job(what: str, name: JobId) -> Entries:
    with Jobs() as jobs:
        jobs.refresh([name])
        with jobs.store.reading():
            running = transitions.tasks(jobs.store, name, f"state = '{RUNNING}'")
        if not running:
            raise RteError(f"job {name} is not running.", f"'rte status {name}' says more.")
        if what == "stacks" and running[1:]:
            first = label(name.job, running[0]["number"])
            raise RteError(f"several tasks of job {name} are running.", f"Name one, as {first}.")
        if found := _look(what, jobs, running):
            return found
    raise RteError(f"job {name} is running, but it has no process at the moment.")


def _look(what: str, jobs: Jobs, tasks: Sequence[Row]) -> Entries:
    """Each of the pool's hosts is asked once, for all of its tasks."""
    found: dict[str, Found] = {}
    by_host: dict[str, list[Row]] = {}
    for task in tasks:
        mark = transitions.mark_of(task)
        if task["scheduler"] == SLURM:
            found |= _ask_slurms_nodes(what, jobs, task)
        elif transitions.details_of(task).get("foreground"):  # it was started without the mark
            heads = [job for job in client.running_jobs() if job.pid == _task_runner(jobs, task)]
            found[mark] = {"mpiruns": process_list.ask(what, heads), "processes": []}
        else:
            first = transitions.seats_of(task)[0]
            if not first.local and not _is_script_elsewhere(task):
                found |= process_list.look(what, [mark], plain=False)
            if not found.get(mark, {}).get("mpiruns"):
                by_host.setdefault(first.host, []).append(task)
    for there in by_host.values():
        marks, first = list(map(transitions.mark_of, there)), transitions.seats_of(there[0])[0]
        found |= process_list.look(what, marks) if first.local else _ask_host(what, first, marks)
    entries: Entries = []
    for task in tasks:
        own = _entries(what, found.get(transitions.mark_of(task), {}), task["started"])
        entries += _name(own, task) if what == "ps" else own
    return entries


def _look_at_slurms(what: str, text: str) -> Entries | None:
    """Look at a job that rte did not submit, if this host has Slurm and Slurm has such a job."""
    name = JobId.read(text.removeprefix(_SLURM))
    if name is None or not (shutil.which("squeue") or text.startswith(_SLURM)):
        return None
    from rte.batch.slurm import tracking
    from rte.batch.slurm.login import Shell

    with closing(Shell(None)) as shell:
        running = tracking.running(shell, name)
        if not running and not text.startswith(_SLURM):
            return None
        if not running:
            raise RteError(f"Slurm has no running job {name} of yours.")
        if what == "stacks" and running[1:]:
            remedy = f"Name one, as {running[0].label}."
            raise RteError(f"several tasks of job {name} are running.", remedy)
        entries = []
        for job in running:
            mark = f"SLURM_JOB_ID={job.id}"
            step = manager_lock.helper("look", what, mark)
            found = _answers(tracking.on_nodes(shell, None, job.id, job.nodes, step))
            own = _entries(what, found.get(mark, {}), time.time() - job.seconds)
            for entry in own if what == "ps" else ():
                entry |= {"id": job.label, "command": entry["command"] or [[job.name]]}
            entries += own
        return entries


def _entries(what: str, found: Found, started: float | None) -> Entries:
    processes = found.get("processes", [])
    if found.get("mpiruns") or not processes:
        return found.get("mpiruns", [])
    if what == "stacks":
        return process_list.merge_stacks(processes)
    wall = round(time.time() - (started or time.time()), 1)
    whole = {"id": "", "pid": processes[0]["pid"], "state": "running", "wall_seconds": wall}
    return [whole | {"command": [], "ranks": [{"world": 0, **each} for each in processes]}]


def _ask_slurms_nodes(what: str, jobs: Jobs, task: Row) -> dict[str, Found]:
    from rte.batch.slurm import tracking

    details = transitions.details_of(task)
    shell: Shell = jobs.shell(details["via"])
    story = tracking.read_records(shell, [details["records"]]).get(
        (details["records"], task["number"])
    )
    if not story or not (start := story.start):
        return {}
    step = manager_lock.helper("look", what, transitions.mark_of(task), python=start["python"])
    nodes = len(task["hosts"].split(","))
    return _answers(
        tracking.on_nodes(shell, details.get("cluster"), start["slurm_id"], nodes, step)
    )


def _ask_host(what: str, seat: Seat, marks: Sequence[str]) -> dict[str, Found]:
    from rte.batch.embedded import remote_script

    argv = remote_script.on(seat, sys.executable, "look", what, *marks, more=["--wdir", "/"])
    env = launch.outside_any_job(os.environ) | {"RTE_ALLOCATION": json.dumps([seat.as_dict()])}
    done = subprocess.run(argv, env=env, input="", capture_output=True, text=True)
    if done.returncode:
        raise RteError(done.stderr.strip().removeprefix("mpirun: "))
    return _answers(done.stdout.splitlines())


def _answers(lines: Iterable[str]) -> dict[str, Found]:
    """Put together what `main` has said on one host or several."""
    texts: dict[str, str] = {}
    for match in filter(None, (re.fullmatch(rf"{_MARK}(\w+) (.*)\|", line) for line in lines)):
        texts[match[1]] = texts.get(match[1], "") + match[2]
    found: dict[str, Found] = {}
    for mark, answer in (item for text in texts.values() for item in json.loads(text).items()):
        for kind, entries in answer.items():
            found.setdefault(mark, {}).setdefault(kind, []).extend(entries)
    return found


def _is_script_elsewhere(task: Row) -> bool:
    details = transitions.details_of(task)
    is_script = details.get("once") and not sends_files(details["command"])
    return bool(is_script) and not transitions.seats_of(task)[0].local


def _task_runner(jobs: Jobs, task: Row) -> int | None:
    story = task["run"] and runfile.read(jobs.store.run_file(task["run"]))
    return int(story.start["pid"]) if story and story.start else None


def _name(described: Entries, task: Row) -> Entries:
    for job in described:
        job["id"] = label(task["job"], task["number"])
        job["command"] = transitions.programs_of(transitions.details_of(task))
    return described
