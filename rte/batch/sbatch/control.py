"""``scontrol``, ``scancel`` and ``squeue`` in a Slurm script on the embedded queue.

What a task asks about itself needs no queue, and so no login to the queue's host.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Sequence
from typing import Any

from rte.base import processes
from rte.base.errors import RteError, UsageError, quoted
from rte.batch import control, reports, transitions
from rte.batch.jobs import Jobs
from rte.batch.model import NO_INDEX, PENDING, RUNNING, JobId, label
from rte.batch.sbatch import notation, queue_host, values
from rte.batch.sbatch.grammar import Given, Grammar, Options
from rte.batch.sbatch.job import Job, Submitted, user
from rte.launcher.rds.hostlist import parse_list

_SCONTROL = Grammar("scontrol", "d:details o:oneliner Q:quiet")
_SCANCEL = Grammar("scancel", "b:batch f:full me n:name= Q:quiet s:signal= t:state= u:user=")
_SQUEUE = Grammar("squeue", "r:array o:format= j:jobs= me n:name= h:noheader t:states= u:user=")
_COLUMNS = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_TITLES = {
    "i": "JOBID",
    "A": "JOBID",
    "P": "PARTITION",
    "j": "NAME",
    "u": "USER",
    "t": "ST",
    "T": "STATE",
    "M": "TIME",
    "l": "TIME_LIMIT",
    "L": "TIME_LEFT",
    "D": "NODES",
    "N": "NODELIST",
    "R": "NODELIST(REASON)",
    "Z": "WORK_DIR",
}
_HEARD_SECONDS = 10
_SHORT_STATES = {PENDING: "PD", RUNNING: "R"}


def scontrol(words: Sequence[str]) -> int:
    job = Job.enclosing()
    given, rest = _anywhere(_SCONTROL, words)
    match [word.lower() for word in rest[:2]], rest[2:]:
        case ["show", "hostname" | "hostnames"], [] | [_] as listed:
            hosts = "".join(listed) or os.environ.get("SLURM_JOB_NODELIST", "")
            print(*(each.name for each in parse_list(hosts, "the list")), sep="\n")
        case ["show", "hostlist"], [hosts]:
            print(notation.host_list(each.name for each in parse_list(hosts, "the list")))
        case ["show", "job" | "jobid"], [name] if _is_own(job, name):
            print(*_description(job), sep=" " if given.has("oneliner") else "\n   ")
        case ["requeue", name], [] if _is_own(job, name) and _ask("requeue"):
            pass
        case ["requeue" | "hold" | "uhold" | "release" as verb, _], _:
            queue_host.reach("scontrol", words)
            with Jobs() as jobs:
                getattr(control, verb.removeprefix("u"))(jobs, _ids(jobs, rest[1:]))
        case ["update", _], _:
            queue_host.reach("scontrol", words)
            _update(rest[1:])
        case _:
            raise UsageError(
                f"the embedded queue does not have {quoted(' '.join(rest))}.",
                remedy="It has show hostnames, show hostlist, show job for the job itself, "
                "requeue, hold, release and update.",
            )
    return 0


def scancel(words: Sequence[str]) -> int:
    job = Job.enclosing()
    given, ids = _anywhere(_SCANCEL, words)
    number = given.read("signal", values.signal_number)
    number = None if number == values.signal_number("KILL") else number
    ranks_only = not (given.has("batch") or given.has("full"))
    is_filtered = any(map(given.has, ("me", "user", "name", "state")))
    if not ids and not is_filtered:
        raise UsageError("no job was named.")
    if len(ids) == 1 and _is_own(job, ids[0]) and not is_filtered:
        if number and _ask("signal", number=number, ranks_only=ranks_only):
            return 0
        if not number and _ask("cancel"):
            time.sleep(_HEARD_SECONDS)  # so that the script gets no further
            return 0
    queue_host.reach("scancel", words)
    with Jobs() as jobs:
        tasks = _chosen(jobs, ids, given, given.text("state"))
        names = [JobId.parse(task["id"]) for task in tasks]
        if not number:
            jobs.cancel(names, wait=False)
            return 0
        if number not in processes.WARNINGS:  # a task runner passes on no others
            raise given.refusal("signal", "only the job's own first host can send that")
        with jobs.store.reading():
            running = "run IS NOT NULL"
            rows = [row for name in names for row in transitions.tasks(jobs.store, name, running)]
        for row in rows:
            transitions.interrupt(jobs.store, row, number)
    return 0


def squeue(words: Sequence[str]) -> int:
    given, rest = _SQUEUE.parse(words)
    if rest:
        raise UsageError(f"{quoted(rest[0])} is not an option.")
    options = Options(given)
    form, code = options.text("format") or _COLUMNS, r"%(\.?)(\d{0,4})(.)"
    if unknown := [match[0] for match in re.finditer(code, form) if match[3] not in _TITLES]:
        raise UsageError(
            f"the embedded queue lacks {unknown[0]}.", f"It has %{', %'.join(_TITLES)}."
        )
    queue_host.reach("squeue", words)
    with Jobs() as jobs:
        tasks = _chosen(jobs, options.text("jobs").split(), options, options.text("states"))
        with jobs.store.reading():
            rows = [
                _row(task, transitions.job_of(jobs.store, JobId.parse(task["id"])))
                for task in tasks
            ]

    def line(row: dict[str, str]) -> str:
        def cell(match: re.Match[str]) -> str:
            text, width = row[match[3]], int(match[2] or 0)
            return (str.rjust if match[1] else str.ljust)(text[: width or None], width)

        return re.sub(code, cell, form)

    for row in rows if options.has("noheader") else [_TITLES, *rows]:
        print(line(row))
    return 0


def _anywhere(grammar: Grammar, words: Sequence[str]) -> tuple[Options, list[str]]:
    """These commands take options after their other words too."""
    found, others, rest = list[Given](), list[str](), list(words)
    while rest:
        given, rest = grammar.parse(rest)
        found, others, rest = found + given, others + rest[:1], rest[1:]
    return Options(found), others


def _is_own(job: Job, text: str) -> bool:
    return text in (str(job.task_id), label(job.id, job.index))


def _ask(request: str, **more: object) -> bool:
    return reports.ask_supervisor({"request": request, **more})


def _ids(jobs: Jobs, words: Sequence[str]) -> list[JobId]:
    with jobs.store.reading():
        return [queue_host.find(jobs.store, text) for word in words for text in word.split(",")]


def _chosen(jobs: Jobs, ids: Sequence[str], given: Options, states: str) -> list[dict[str, Any]]:
    """Return the active tasks of the embedded queue that pass the filters."""
    users = given.text("user").split(",")
    if users != [""] and not {user(), str(os.getuid())} & set(users):
        return []
    names, wanted = given.text("name"), states.upper().split(",")
    return [
        task
        for task in jobs.listed(_ids(jobs, ids), ended=False)
        if task["scheduler"] == "local"
        and (not names or task["name"] in names.split(","))
        and {"", "ALL", task["state"].upper(), _SHORT_STATES[task["state"]]} & set(wanted)
    ]


def _update(words: Sequence[str]) -> None:
    settings = {key.lower(): value for key, _, value in (word.partition("=") for word in words)}
    name = settings.pop("jobid", None) or settings.pop("job", None)
    readers = {
        "timelimit": values.time_limit,
        "priority": values.number,
        "arraytaskthrottle": values.count,
    }
    if not name or not settings or settings.keys() - readers.keys():
        raise UsageError("update takes JobId, with TimeLimit, Priority or ArrayTaskThrottle.")
    try:
        changes = [
            read(settings[key]) if key in settings else None for key, read in readers.items()
        ]
    except ValueError as wanted:
        raise UsageError(f"update was given a value that is not {wanted}.") from None
    if "timelimit" in settings and changes[0] is None:
        raise RteError("the embedded queue cannot take a time limit away.", "Give a long one.")
    with Jobs() as jobs:
        control.update(jobs, _ids(jobs, [name]), *changes)


def _description(job: Job) -> list[str]:
    submitted, env, first = job.submitted, os.environ, job.seats[0].host
    array = f" ArrayJobId={job.id} ArrayTaskId={job.index}" * (job.index != NO_INDEX)
    started, limit = int(env["SLURM_JOB_START_TIME"]), submitted.seconds
    start, end = (
        time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(started + later))
        for later in (0, limit or 0)
    )
    error, given, output = (
        submitted.path(pattern, job.id, job.index, first)
        for pattern in (
            submitted.error or submitted.output,
            submitted.input or os.devnull,
            submitted.output,
        )
    )
    return [
        f"JobId={job.task_id}{array} JobName={submitted.name}",
        f"UserId={user()}({os.getuid()})",
        f"JobState=RUNNING Restarts={env.get('SLURM_RESTART_COUNT', 0)} BatchFlag=1",
        f"RunTime={notation.duration(time.time() - started)} "
        f"TimeLimit={notation.duration(limit) if limit else 'UNLIMITED'}",
        f"StartTime={start} EndTime={end if limit else 'Unknown'}",
        f"NodeList={notation.host_list(seat.host for seat in job.seats)}",
        f"BatchHost={first}",
        f"NumNodes={len(job.seats)} NumCPUs={sum(len(seat.cores) for seat in job.seats)} "
        f"NumTasks={sum(seat.ranks for seat in job.seats)} CPUs/Task={submitted.cpus_per_task}",
        f"Command={submitted.script}",
        f"WorkDir={submitted.directory}",
        f"StdErr={error}",
        f"StdIn={given}",
        f"StdOut={output}",
    ]


def _row(task: dict[str, Any], job: Any) -> dict[str, str]:
    def clock(seconds: float) -> str:
        return re.sub(r"^(00:)?0?(?=\d+:)", "", notation.duration(seconds))

    used, limit, hosts = (
        task["wall_seconds"] or 0,
        transitions.need_of(job).seconds,
        notation.host_list(task["hosts"]),
    )
    submitted = transitions.details_of(job).get("sbatch")
    index = NO_INDEX if task["index"] is None else task["index"]
    return {
        "i": task["id"],
        "A": str(Submitted(**submitted).task_id(job["id"], index) if submitted else task["job"]),
        "P": "rte",
        "j": task["name"],
        "u": user(),
        "t": _SHORT_STATES[task["state"]],
        "T": task["state"].upper(),
        "M": clock(used),
        "l": clock(limit) if limit else "UNLIMITED",
        "L": clock(max(0, limit - used)) if limit else "UNLIMITED",
        "D": str(len(task["hosts"]) or job["nodes"] or 1),
        "N": hosts,
        "R": hosts or f"({task['reason']})",
        "Z": task["directory"],
    }
