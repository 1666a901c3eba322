"""Asking Slurm about jobs and nodes, and cancelling jobs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from sqlite3 import Row
from typing import Any, NamedTuple

from rte.batch import ledger, runfile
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
)
from rte.batch.quoting import word, words
from rte.batch.runfile import Story
from rte.batch.slurm.login import Shell
from rte.batch.store import Store
from rte.daemon.processes import ending
from rte.errors import RteError
from rte.rds.hostlist import parse_list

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
_SQUEUE = (  # its variables would filter the list, and a job that is not listed counts as gone
    'unset "${!SQUEUE_@}"; squeue --noheader --all --array --states=all --user="$(id -u)" '
    f"--Format={word(','.join(f'{field}:|' for field in _FIELDS))}"
)
_SINFO = "sinfo --noheader --Node --format='%N|%T|%C|%O|%m|%e|%E'"


class Listed(NamedTuple):
    state: str
    code: str  # as from wait(2)
    hosts: str
    reason: str


def slurm_id(store: Store, name: JobId) -> str:
    details = ledger.details_of(ledger.job_of(store, name))
    if "slurm_id" not in details:
        raise RteError(f"job {name} has no id in Slurm.")
    return str(name.replace(job=details["slurm_id"]))


def refresh(store: Store, shell: Shell, via: str | None) -> None:
    """Bring all of a cluster's tasks up to date. Records are read last: they are written first."""
    with store.reading():
        folders = {task["job"]: ledger.details_of(task)["records"] for task in _active(store, via)}
    if not folders:
        return
    listing = _listing(shell.check(_SQUEUE, "squeue").lines)
    stories = read_records(shell, folders.values())
    with store.writing():
        for task in _active(store, via):
            if task["job"] in folders:
                theirs = ledger.details_of(task).get("slurm_id")
                listed = listing.get((theirs, task["number"])) or listing.get((theirs, None))
                story = stories.get((folders[task["job"]], task["number"]), Story())
                _update(store, task, listed, story)
        done = [folder for job, folder in folders.items() if ledger.has_ended(store, JobId(job))]
    shell.run(words(["rm", "-rf", "--", *done]))


def cancel(store: Store, shell: Shell, via: str | None, name: JobId) -> None:
    refresh(store, shell, via)  # one that has ended keeps its result
    with store.reading():
        theirs = slurm_id(store, name)
    shell.check(words(["scancel", "--quiet", theirs]), "scancel")


def read_records(shell: Shell, folders: Iterable[str]) -> dict[tuple[str, int], Story]:
    """Return the story of each task that has one, by its job's folder and its index."""
    script = f"for each in {words(folders)}; do grep -rsZ '^{{' -- \"$each\"; done"
    files: dict[tuple[str, int], list[bytes]] = {}
    for path, line in re.findall(rb"([^\0]+)\0(.*)\n", shell.run(script).output):
        folder, name = os.path.split(os.fsdecode(path))
        with suppress(ValueError):
            files.setdefault((folder, int(name)), []).append(line)
    return {key: runfile.parse(lines) for key, lines in files.items()}


def nodes(shell: Shell) -> list[dict[str, Any]]:
    """Describe Slurm's nodes as `rte.batch.views.nodes` does the pool's."""
    found = {}
    for line in shell.check(_SINFO, "sinfo").lines:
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
    found = store.rows(f"{ledger.TASKS} WHERE {ledger.IS_ACTIVE} AND scheduler = ?", SLURM)
    return [task for task in found if ledger.details_of(task)["via"] == via]


def _listing(lines: Iterable[str]) -> Mapping[tuple[str | None, int | None], Listed]:
    """Tasks that were cancelled while pending may share one line: its index is None."""
    found: dict[tuple[str | None, int | None], Listed] = {}
    for line in lines:
        job, index, *rest = map(str.strip, line.removesuffix("|").split("|", len(_FIELDS) - 1))
        if len(rest) == len(Listed._fields):
            number = int(index) if index.isdigit() else NO_INDEX if index == "N/A" else None
            found[job, number] = Listed(*rest)
    return found


def _update(store: Store, task: Row, listed: Listed | None, story: Story) -> None:
    state = _STATES.get(listed.state, RUNNING) if listed else None
    start = story.start or {}
    hosts = (listed and listed.hosts) or start.get("hosts")
    known = {
        "attempts": start.get("attempt", task["attempts"]),
        "started": start.get("time", task["started"]),
        "hosts": hosts and ",".join(entry.name for entry in parse_list(hosts, "Slurm's nodes")),
        "cause": listed.reason if listed and state == PENDING else None,
        "state": state if state in (PENDING, RUNNING) else task["state"],
    }
    if any(task[name] != value for name, value in known.items()):
        ledger.update(store, task, **known)
    if state not in (PENDING, RUNNING):
        ledger.finish(store, task, _outcome(state, listed, story.outcome))


def _outcome(state: str | None, listed: Listed | None, recorded: Outcome | None) -> Outcome:
    """The record knows why a task ended by itself; Slurm knows why Slurm ended it."""
    if not state or not listed:
        return recorded or Outcome.imposed(LOST, "Slurm has forgotten it, and it left no record")
    if recorded and listed.state in ("COMPLETED", "FAILED") and recorded.state != LOST:
        return recorded
    code = os.waitstatus_to_exitcode(int(listed.code)) if listed.state == "FAILED" else 0
    status = STATUS.get(state) or (128 - code if code < 0 else code or int(state == FAILED))
    cause = f"it {ending(code)}" if code else f"Slurm ended it as {listed.state}"
    found = recorded or Outcome(state, status)
    return found.replace(state=state, status=status, cause=cause if status else "")
