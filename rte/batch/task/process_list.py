"""What runs for a task on this host: its mpiruns, or if it has none, its plain processes."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import psutil

from rte.launcher.daemon import stack_reader
from rte.launcher.head import client

_SAMPLE_SECONDS = 0.25
_RANK_VARIABLES = "RANK", "PMI_RANK", "PMIX_RANK"

Found = dict[str, list[dict[str, Any]]]  # under "mpiruns" and "processes"


def belongs(pid: int, mark: str) -> bool:
    """A mark is a value of RTE_TASK, or another variable as NAME=VALUE."""
    return _has(_environment(pid), mark)


def look(what: str, marks: Sequence[str], plain: bool = True) -> dict[str, Found]:
    """Answer "ps" or "stacks" for each mark."""
    running, found = client.running_jobs(), {}
    for mark in marks:
        ours = [job for job in running if belongs(job.pid, mark)]
        found[mark] = {"mpiruns": ask(what, ours), "processes": []}
    if bare := [mark for mark in marks if plain and not found[mark]["mpiruns"]]:
        others = _others(bare)
        if what == "ps":
            for process, _, _ in others:
                with suppress(psutil.Error):
                    process.cpu_percent()
            time.sleep(_SAMPLE_SECONDS)
        for process, mark, env in others:
            with suppress(psutil.Error):
                row = _usage(process) if what == "ps" else {"threads": _stacks(process)}
                who = {"host": os.uname().nodename, "pid": process.pid, "rank": _rank(env)}
                found[mark]["processes"].append(who | {"program": process.name()} | row)
    return found


def ask(what: str, mpiruns: list[client.RunningJob]) -> list[dict[str, Any]]:
    if what == "ps":
        return client.describe(mpiruns)
    return [group for job in mpiruns for group in job.ask("stacks")]


def merge_stacks(processes: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Make groups like an mpirun's. A shell is left out, if there is any Python."""
    groups: dict[str, list[Mapping[str, Any]]] = {}
    for each in [each for each in processes if each["threads"] is not None] or processes:
        groups.setdefault(json.dumps(each["threads"]), []).append(each)
    return [
        {
            "title": ", ".join(f"{each['program']} {each['pid']}" for each in group),
            "ranks": [{"world": 0, "rank": e["rank"]} for e in group if e["rank"] is not None],
            "hosts": list(dict.fromkeys(each["host"] for each in group)),
            "where": _where(group[0]["threads"]),
            "threads": group[0]["threads"] or [],
        }
        for group in groups.values()
    ]


def _where(threads: Sequence[Sequence[Mapping[str, Any]]] | None) -> str:
    if threads is None:
        return "outside Python"
    if not threads or not threads[0]:
        return "in a Python whose memory cannot be read without mpirun"
    frame = threads[0][-1]
    return f"in {frame['function']} at {os.path.basename(frame['file'])}:{frame['line']}"


def _environment(pid: int) -> Mapping[str, str]:
    with suppress(psutil.Error):
        return psutil.Process(pid).environ()
    return {}


def _has(env: Mapping[str, str], mark: str) -> bool:
    name, _, value = mark.rpartition("=")
    return env.get(name or "RTE_TASK") == value


def _others(marks: Sequence[str]) -> list[tuple[psutil.Process, str, Mapping[str, str]]]:
    """Under Slurm this process is itself a part of the job, and several nodes may share a host."""
    node, found = os.environ.get("SLURMD_NODENAME"), []
    for process in psutil.process_iter():
        env = _environment(process.pid)
        if process.pid != os.getpid() and (not node or env.get("SLURMD_NODENAME") == node):
            found += [(process, mark, env) for mark in marks if _has(env, mark)]
    return found


def _rank(env: Mapping[str, str]) -> int | None:
    names = (*_RANK_VARIABLES, "SLURM_PROCID") if "SLURM_STEP_ID" in env else _RANK_VARIABLES
    return next((int(env[name]) for name in names if env.get(name, "").isdecimal()), None)


def _usage(process: psutil.Process) -> dict[str, Any]:
    return {
        "cpu_percent": round(process.cpu_percent()),
        "cpu_seconds": round(sum(process.cpu_times()[:4]), 2),
        "memory_bytes": process.memory_info().rss,
        "waits_in": None,
    }


def _stacks(process: psutil.Process) -> list[list[dict[str, Any]]] | None:
    """Return None if it is not Python, and nothing if it cannot be read.

    No agent has told us its layout, but one that runs our own interpreter has ours, displaced.
    """
    from rte.base import python_layout

    layout, ours = dict(python_layout.describe()), _mappings("self")
    file = next(file for low, high, file in ours if low <= layout["code_type"] < high)
    with suppress(OSError, ValueError):
        bases = (
            min(low for low, _, f in maps if f == file) for maps in (_mappings(process.pid), ours)
        )
        shift = next(bases) - next(bases)
        layout |= {name: layout[name] + shift for name in ("main_thread", "code_type")}
        with open(f"/proc/{process.pid}/mem", "rb", buffering=0) as memory:
            threads = stack_reader.read(memory.fileno(), layout) or []
        keys = "file", "line", "function"
        return [
            [dict(zip(keys, frame, strict=True)) for frame in frames if frame[0][:8] != "<frozen "]
            for frames in threads
        ]
    return [] if "python" in os.path.basename(process.exe()) else None


def _mappings(pid: int | str) -> list[tuple[int, int, list[str]]]:
    """Return each one's bounds, and its file's device and inode."""
    with open(f"/proc/{pid}/maps", encoding="latin-1") as lines:
        rows = [(words[0].split("-"), words[3:5]) for words in map(str.split, lines)]
    return [(int(low, 16), int(high, 16), file) for (low, high), file in rows]
