"""Asking Slurm about jobs and nodes, and cancelling jobs."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from sqlite3 import Row
from typing import Any, NamedTuple

from rte.base.errors import RteError
from rte.base.processes import ending
from rte.batch import options, transitions
from rte.batch.model import (
    CANCELLED,
    COMPLETED,
    FAILED,
    LOST,
    NO_INDEX,
    PENDING,
    RUNNING,
    SLURM,
    STATUS,
    TIMEOUT,
    JobId,
    Outcome,
    label,
)
from rte.batch.quoting import word, words
from rte.batch.slurm.environment import FOR_QUERIES, FOR_SINFO, WITHOUT_A_JOB
from rte.batch.slurm.login import Shell
from rte.batch.store import Store
from rte.batch.task import runfile
from rte.batch.task.runfile import Story
from rte.launcher.rds.hostlist import parse_list

# From squeue(1). A state that is not here, such as COMPLETING or SUSPENDED, counts as running.
_STATES = {
    **dict.fromkeys(("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED"), PENDING),
    **dict.fromkeys(("RESV_DEL_HOLD", "SPECIAL_EXIT"), PENDING),
    **dict.fromkeys(("NODE_FAIL", "BOOT_FAIL", "PREEMPTED", "REVOKED"), LOST),
    **dict.fromkeys(("FAILED", "OUT_OF_MEMORY"), FAILED),
    **dict.fromkeys(("TIMEOUT", "DEADLINE"), TIMEOUT),
    "CANCELLED": CANCELLED,
    "COMPLETED": COMPLETED,
}
_FIELDS = ("ArrayJobID", "ArrayTaskID", "State", "exit_code", "NodeList", "Reason")
_SQUEUE = (  # a job that is not listed counts as gone
    'squeue --noheader --all --array --states=all --user="$(id -u)" '
    f"--Format={word(','.join(f'{field}:|' for field in _FIELDS))}"
)
_SINFO = f"{FOR_SINFO}; sinfo --noheader --Node --format='%N|%T|%C|%O|%m|%e|%E'"


class Listed(NamedTuple):
    state: str
    code: str
    hosts: str
    reason: str


class Running(NamedTuple):
    id: str  # each task of an array has one of its own
    label: str
    nodes: int
    seconds: float
    name: str


def slurm_id(store: Store, name: JobId) -> str:
    details = transitions.details_of(transitions.job_of(store, name))
    if "slurm_id" not in details:
        raise RteError(f"job {name} has no id in Slurm.")
    return str(name.replace(job=details["slurm_id"]))


def cluster_of(store: Store, names: Iterable[JobId]) -> str | None:
    """Return the cluster that sbatch named for these jobs. Each cluster has ids of its own."""
    found = {
        transitions.details_of(transitions.job_of(store, name)).get("cluster") for name in names
    }
    if len(found) > 1:
        raise RteError("a job cannot wait for jobs of several of Slurm's clusters.")
    return next(iter(found), None)


def on_cluster(cluster: str | None, command: str) -> str:
    """Make squeue, scancel or srun go to a job's cluster, whatever the user's variables say."""
    there = f"export SLURM_CLUSTERS={word(cluster)}; " if cluster else ""
    return f"{FOR_QUERIES}; {there}{command}"


def refresh(store: Store, shell: Shell, via: str | None) -> None:
    """Bring all of a cluster's tasks up to date. Records are read last: they are written first."""
    with store.reading():
        jobs = {task["job"]: transitions.details_of(task) for task in _active(store, via)}
    if not jobs:
        return
    folders = {job: details["records"] for job, details in jobs.items()}
    listings = {
        cluster: _listing(shell.check(on_cluster(cluster, _SQUEUE), "squeue").lines)
        for cluster in {details.get("cluster") for details in jobs.values()}
    }
    stories = read_records(shell, folders.values())
    with store.writing():
        for task in _active(store, via):
            details = transitions.details_of(task)
            # It may have been rerun since, or cancelled just now by a job that it waited for.
            name = JobId(task["job"], task["number"])
            if jobs.get(task["job"]) == details and not transitions.has_ended(store, name):
                theirs, listing = details.get("slurm_id"), listings[details.get("cluster")]
                listed = listing.get((theirs, task["number"])) or listing.get((theirs, None))
                story = stories.get((folders[task["job"]], task["number"]), Story())
                _update(store, task, listed, story)
        done = [
            folder for job, folder in folders.items() if transitions.has_ended(store, JobId(job))
        ]
    shell.run(words(["rm", "-rf", "--", *done]))


def cancel(store: Store, shell: Shell, via: str | None, name: JobId) -> None:
    refresh(store, shell, via)  # one that has ended keeps its result
    with store.reading():
        theirs, cluster = slurm_id(store, name), cluster_of(store, [name])
        folder = transitions.details_of(transitions.job_of(store, name))["records"]

    def scancel(*arguments: str) -> str:
        return on_cluster(cluster, words(["scancel", "--quiet", *arguments]))

    stories = read_records(shell, [folder]).items()
    signals = {number: (story.start or {}).get("cancel_signal") for (_, number), story in stories}
    if not any(signals.values()):
        shell.check(scancel(theirs), "scancel")
        return
    # Those with a long grace stop themselves: see `rte.batch.slurm.signals`.
    for state in ("PENDING", "SUSPENDED"):
        shell.run(scancel(f"--state={state}", theirs))
    with store.writing():  # Slurm may forget an array's pending tasks at once
        transitions.cancel(store, name)
    refresh(store, shell, via)
    with store.reading():
        tasks = transitions.tasks(store, name, transitions.IS_ACTIVE)
    for task in tasks:
        one = label(transitions.details_of(task)["slurm_id"], task["number"])
        number = signals.get(task["number"]) if task["state"] == RUNNING else None
        if not number or shell.run(scancel("--batch", f"--signal={number}", one)).status:
            shell.check(scancel(one), "scancel")


def read_records(shell: Shell, folders: Iterable[str]) -> dict[tuple[str, int], Story]:
    """Return the story of each task that has one, by its job's folder and its index."""
    script = f"for each in {words(folders)}; do grep -rsZ '^{{' -- \"$each\"; done"
    files: dict[tuple[str, int], list[bytes]] = {}
    for path, line in re.findall(rb"([^\0]+)\0(.*)\n", shell.run(script).output):
        folder, name = os.path.split(os.fsdecode(path))
        with suppress(ValueError):
            files.setdefault((folder, int(name)), []).append(line)
    return {key: runfile.parse(lines) for key, lines in files.items()}


def running(shell: Shell, name: JobId) -> list[Running]:
    """Return the user's running tasks that one of Slurm's own ids stands for."""
    squeue = "squeue --noheader --all --states=RUNNING --format='%A|%i|%D|%M|%j'"
    reply = shell.run(f'{FOR_QUERIES}; {squeue} --user="$(id -u)" --jobs={word(str(name))}')
    found = []
    for theirs, task, count, elapsed, title in (line.split("|", 4) for line in reply.lines):
        seconds = options.duration(elapsed) if elapsed.strip("0:") else 0
        found.append(Running(theirs, task, int(count), seconds, title))
    return found


def on_nodes(
    shell: Shell, cluster: str | None, job: str, count: int, command: Sequence[str]
) -> list[str]:
    """Return what a command prints that runs once on each node of a running job."""
    srun = ["srun", f"--jobid={job}", "--overlap", f"--nodes={count}", f"--ntasks={count}"]
    srun += ["--ntasks-per-node=1", "--chdir=/", "--mpi=none", *command]
    return shell.check(f"{WITHOUT_A_JOB}; {on_cluster(cluster, words(srun))}", "srun").lines


def nodes(shell: Shell) -> list[dict[str, Any]]:
    """Describe Slurm's nodes as `rte.batch.views.nodes` does the pool's."""
    found = {}
    for line in shell.check(_SINFO, "sinfo").lines:
        if "|" not in line:  # with SLURM_CLUSTERS, each cluster has a heading
            continue
        name, state, cpus, load, memory, free, reason = line.split("|", 6)
        used, _, _, slots = map(int, cpus.split("/"))
        found[name] = {
            "host": name,
            "state": state,
            "reason": None if reason == "none" else reason,
            "slots": slots,
            "slots_used": used,
            **dict.fromkeys(("slots_busy", "gpus", "gpus_used")),
            "load": float(load) if load[:1].isdigit() else None,
            "memory_bytes": int(memory) << 20,
            "free_memory_bytes": int(free) << 20 if free.isdigit() else None,
        }
    return list(found.values())


def _active(store: Store, via: str | None) -> list[Row]:
    found = store.rows(
        f"{transitions.TASKS} WHERE {transitions.IS_ACTIVE} AND scheduler = ? ORDER BY job", SLURM
    )
    return [task for task in found if transitions.details_of(task)["via"] == via]


def _listing(lines: Iterable[str]) -> Mapping[tuple[str | None, int | None], Listed]:
    """Tasks that were cancelled while pending may share one line: its index is None."""
    found: dict[tuple[str | None, int | None], Listed] = {}
    for line in lines:
        fields = line.removesuffix("|").split("|", len(_FIELDS) - 1)
        if len(fields) == len(_FIELDS):  # and not a cluster's heading
            job, index, *rest = map(str.strip, fields)
            number = int(index) if index.isdigit() else NO_INDEX if index == "N/A" else None
            found[job, number] = Listed(*rest)
    return found


def _update(store: Store, task: Row, listed: Listed | None, story: Story) -> None:
    state = _STATES.get(listed.state, RUNNING) if listed else None
    if listed and listed.state == "COMPLETING" and story.outcome and story.outcome.down:
        state, listed = None, None  # Slurm waits for the lost node, for minutes
    start = story.start or {}
    hosts = (listed and listed.hosts) or start.get("hosts")
    known = {
        "attempts": start.get("attempt", task["attempts"]),
        "started": start.get("time", task["started"]),
        "hosts": hosts and ",".join(entry.name for entry in parse_list(hosts, "Slurm's nodes")),
        "cause": listed.reason if listed and state == PENDING else None,
        "held": bool(listed and state == PENDING and listed.reason.startswith("JobHeld")),
        "log": json.dumps(start["output"]) if "output" in start else task["log"],
        "state": state if state in (PENDING, RUNNING) else task["state"],
    }
    if any(task[name] != value for name, value in known.items()):
        transitions.update(store, task, **known)
    if state not in (PENDING, RUNNING):
        transitions.finish(store, task, _outcome(state, listed, story.outcome))


def _outcome(state: str | None, listed: Listed | None, recorded: Outcome | None) -> Outcome:
    """The record knows why a task ended by itself; Slurm knows why Slurm ended it."""
    if not state or not listed:
        return recorded or Outcome.imposed(LOST, "Slurm has forgotten it, and it left no record")
    is_outside = recorded and recorded.state == LOST and not recorded.down
    if recorded and listed.state in ("COMPLETED", "FAILED") and not is_outside:
        return recorded
    code = _exit_code(listed.code) if listed.state == "FAILED" else 0
    status = STATUS.get(state) or (128 - code if code < 0 else code or int(state == FAILED))
    cause = f"it {ending(code)}" if code else f"Slurm ended it as {listed.state}"
    if listed.state == "OUT_OF_MEMORY":
        cause = "it used more memory than Slurm had given it"
    found = recorded or Outcome(state, status)
    return found.replace(state=state, status=status, cause=cause if status else "")


def _exit_code(text: str) -> int:
    """Slurm 22.05 prints a status of wait(2), and 24.11 STATUS:SIGNAL. A signal is negative."""
    if match := re.fullmatch(r"(\d+):(\d+)", text):
        return -int(match[2]) or int(match[1])
    status = int(text) if text.isdecimal() else 0
    return -(status & 0x7F) or status >> 8 & 0xFF
