"""The tables that commands print of jobs and hosts."""

from __future__ import annotations

import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby, pairwise

from rte.base.text import aligned, counted, folded, host_list
from rte.batch.jobs import Jobs
from rte.batch.model import COMPLETED, PENDING, JobId
from rte.batch.quoting import words
from rte.batch.views import View
from rte.cli.printing import print_json

_MOST_COMPLAINTS = 5
_MOST_GROUPS = 12
_MOST_ROWS = 32  # of a job's ranks
_LONGEST_LIST = 24
_WIDEST = 40


def print_queue(names: Sequence[JobId], as_json: bool) -> int:
    with Jobs() as jobs:
        print_tasks(jobs.listed(names, ended=False), as_json, _queue)
    return 0


def print_tasks(tasks: list[View], as_json: bool, render: Callable[[list[View]], str]) -> None:
    if as_json:
        print_json(jobs=tasks)
    else:
        print(render(tasks))


def print_nodes(hosts: Sequence[View], as_json: bool) -> None:
    if as_json:
        print_json(nodes=hosts)
    else:
        print(_nodes(hosts))


def _queue(tasks: Sequence[View]) -> str:
    """The tasks of an array that wait for one reason share a row."""
    rows = [("JOB", "NAME", "STATE", "RANKS", "TIME", "HOSTS, OR WHY IT WAITS")]
    for _, of_job in groupby(tasks, lambda task: task["job"]):
        alike: dict[str, list[View]] = {}
        for task in of_job:
            alike.setdefault(task["reason"] if task["state"] == PENDING else task["id"], []).append(
                task
            )
        for group in alike.values():
            where = group[0]["reason"] or _short(",".join(group[0]["hosts"]))
            rows += [(name, *_common(group[0]), where) for name in _ids(group)]
    return _table(rows) if tasks else "The queue is empty."


def _ids(tasks: Sequence[View]) -> list[str]:
    """Return ids that stand for just these tasks of a job: one, unless it would be too wide."""
    if not tasks[1:]:
        return [tasks[0]["id"]]
    indexes = [task["index"] for task in tasks]
    steps = {later - earlier for earlier, later in pairwise(indexes)}
    if len(steps) == 1 and (step := steps.pop()) > 1 and len(indexes) > 3:
        return [f"{tasks[0]['job']}_[{indexes[0]}-{indexes[-1]}:{step}]"]
    pieces = re.findall(rf"(.{{1,{_WIDEST}}})(?:,|$)", folded(indexes))
    return [f"{tasks[0]['job']}_[{piece}]" for piece in pieces]


def history(tasks: Sequence[View]) -> str:
    rows = [("JOB", "NAME", "STATE", "RANKS", "WALL", "CPU", "PEAK MEMORY", "STATUS", "CAUSE")]
    for task in tasks:
        used = _duration(task["cpu_seconds"]), _size(task["peak_memory_bytes"])
        rows.append((task["id"], *_common(task), *used, str(task["status"]), task["cause"] or ""))
    return _table(rows) if tasks else "No such job has ended."


def status(tasks: Sequence[View]) -> str:
    return "\n\n".join([*[_summary(tasks)] * (len(tasks) > 1), *map(_status, tasks)])


def _summary(tasks: Sequence[View]) -> str:
    """Sum an array up: a row for each state and cause."""
    groups: dict[tuple[str, str], list[View]] = {}
    for task in tasks:
        groups.setdefault((task["state"], task["reason"] or task["cause"] or ""), []).append(task)
    rows = [
        (f"{len(group):,}", state, ids[0] + " ..." * bool(ids[1:]), why)
        for (state, why), group in sorted(groups.items(), key=lambda item: -len(item[1]))
        for ids in [_ids(group)]
    ]
    counts = Counter(task["state"] for task in tasks).most_common()
    states = ", ".join(f"{count:,} {state}" for state, count in counts)
    lines = [f"job {tasks[0]['job']} ({tasks[0]['name']}), {counted(len(tasks), 'task')}: {states}"]
    lines += [f"  {line}" for line in aligned(rows[:_MOST_GROUPS])] + ["  ..."] * bool(
        rows[_MOST_GROUPS:]
    )
    if walls := sorted(task["wall_seconds"] or 0 for task in tasks if task["state"] == COMPLETED):
        least, middle, most = map(_duration, (walls[0], walls[len(walls) // 2], walls[-1]))
        lines.append(
            f"  Those that completed took from {least} to {most}, and {middle} at the median."
        )
    return "\n".join(map(_safe, lines))


def _status(task: View) -> str:
    why = task["reason"] or task["cause"]
    via = f" via {task['via']}" if task["via"] else ""
    fields = {
        "job": task["id"],
        "name": task["name"],
        "state": task["state"] + (f" ({why})" if why else ""),
        "status": task["status"],
        "command": _command(task),
        "directory": task["directory"],
        "output": task["output"],
        "slurm id": task["slurm_id"] and task["slurm_id"] + via,
        "ranks": task["rank_count"],
        "priority": task["priority"] or None,
        "time limit": task["time_limit_seconds"] and _duration(task["time_limit_seconds"]),
        "hosts": ", ".join(task["hosts"]) or None,
        "attempts": task["attempts"] or None,
        **{name: task[name] and _moment(task[name]) for name in ("submitted", "started", "ended")},
        "wall time": task["wall_seconds"] and _duration(task["wall_seconds"]),
        "cpu time": task["cpu_seconds"] and _duration(task["cpu_seconds"]),
        "peak memory": task["peak_memory_bytes"] and _size(task["peak_memory_bytes"]),
    }
    return _table([(name, str(value)) for name, value in fields.items() if value is not None])


def ranks(job: View) -> str:
    """Describe a running mpirun, or the processes of a batch job that has none."""
    title = f"job {job['id']}  pid {job['pid']}  {job['state']}"
    if job["wall_seconds"] is None:
        return title
    is_plain = any(rank.get("program") for rank in job["ranks"])
    fold = job["ranks"][_MOST_ROWS:] and not is_plain
    rows = _folded_ranks(job["ranks"]) if fold else _each_rank(job["ranks"], is_plain)
    heading = f"{title}  {_duration(job['wall_seconds'])}  {_command(job)}"
    return "\n  ".join(map(_safe, [heading, *aligned(rows)]))


def _each_rank(ranks: Sequence[View], is_plain: bool) -> list[Sequence[str]]:
    last = "PROGRAM" if is_plain else "WAITS IN"
    rows: list[Sequence[str]] = [("RANK", "HOST", "PID", "CPU", "MEMORY", last)]
    for rank in ranks:
        name = f"{rank['world']}:{rank['rank']}" if rank["world"] else str(rank["rank"])
        who = "-" if rank["rank"] is None else name, rank["host"], str(rank["pid"])
        used = f"{rank['cpu_percent']}%", _size(rank["memory_bytes"])
        rows.append((*who, *used, rank["program" if is_plain else "waits_in"] or "-"))
    return rows


def _folded_ranks(ranks: Sequence[View]) -> list[Sequence[str]]:
    """One row for the ranks that wait in one place. The few that differ come first."""
    places: dict[tuple[int, str], list[View]] = {}
    for rank in ranks:
        places.setdefault((rank["world"], rank["waits_in"] or "-"), []).append(rank)
    groups = sorted(places.items(), key=lambda item: len(item[1]))
    rows: list[Sequence[str]] = [("COUNT", "RANKS", "HOSTS", "CPU", "MEMORY", "WAITS IN")]
    for (world, place), group in groups[:_MOST_ROWS]:
        numbers = f"{world}:" * bool(world) + folded(rank["rank"] for rank in group)
        hosts = host_list((rank["host"] for rank in group), 2)
        cpu = _span([rank["cpu_percent"] for rank in group], "{}%".format)
        memory = _span([rank["memory_bytes"] for rank in group], _size)
        rows.append((f"{len(group):,}", _cut(numbers), _cut(hosts), cpu, memory, place))
    if rest := groups[_MOST_ROWS:]:
        others = sum(len(group) for _, group in rest)
        rows.append((f"{others:,}", "", "", "", "", counted(len(rest), "other place")))
    return rows


def _span(values: Sequence[int], render: Callable[[int], str]) -> str:
    return " to ".join(dict.fromkeys(map(render, (min(values), max(values)))))


def _cut(listing: str) -> str:
    if len(listing) <= _LONGEST_LIST:
        return listing
    start = listing[:_LONGEST_LIST]
    return (start.rpartition(",")[0] or start) + ",..."


def _nodes(hosts: Sequence[View]) -> str:
    rows = [("HOST", "STATE", "SLOTS USED", "GPUS USED", "LOAD", "FREE MEMORY", "")]
    for host in hosts:
        slots = "-" if host["slots"] is None else f"{host['slots_used']}/{host['slots']}"
        gpus = f"{host['gpus_used']}/{host['gpus']}" if host["gpus"] else "-"
        load = "-" if host["load"] is None else f"{host['load']:.2f}"
        busy = host["slots_busy"] and f"{counted(host['slots_busy'], 'core')} busy with other work"
        free, note = _size(host["free_memory_bytes"]), host["reason"] or busy or ""
        rows.append((host["host"], host["state"], slots, gpus, load, free, note))
    return _table(rows)


def complain(tasks: Iterable[View]) -> None:
    """Say why a wait ends with a status other than 0."""
    bad = [task for task in tasks if task["status"]]
    for task in bad[:_MOST_COMPLAINTS]:
        print(_safe(f"rte: job {task['id']} did not succeed: {task['cause']}."), file=sys.stderr)
    if more := bad[_MOST_COMPLAINTS:]:
        print(f"rte: nor did {len(more):,} more; 'rte history' lists them.", file=sys.stderr)


def _command(job: View) -> str:
    return " : ".join(map(words, job["command"]))


def _common(task: View) -> tuple[str, str, str, str]:
    return (
        _short(task["name"]),
        task["state"],
        str(task["rank_count"]),
        _duration(task["wall_seconds"]),
    )


def _table(rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(map(_safe, aligned(rows)))


def _safe(text: str) -> str:
    """A name must not add lines, or drive the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def _short(text: str) -> str:
    return text if len(text) <= _WIDEST else text[: _WIDEST - 3] + "..."


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    whole = round(seconds)
    return (
        f"{seconds:.1f}s"
        if whole < 60
        else f"{whole // 3600}:{whole // 60 % 60:02}:{whole % 60:02}"
    )


def _size(size: int | None) -> str:
    if size is None:
        return "-"
    return f"{size / 2**20:,.0f} MiB" if size < 10 << 30 else f"{size / 2**30:,.0f} GiB"


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
