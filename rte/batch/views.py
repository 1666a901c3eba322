"""What the commands show, as the documents that ``--json`` prints."""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import Sequence
from sqlite3 import Row
from typing import Any

from rte.batch import transitions
from rte.batch.embedded import manager_lock, policy, pool
from rte.batch.model import (
    ANY,
    EACH,
    FAILURE,
    LOCAL,
    NO_INDEX,
    PENDING,
    START,
    SUCCESS,
    JobId,
    Need,
    label,
)
from rte.batch.store import Store
from rte.batch.task import outputs

View = dict[str, Any]

_MOST_NAMED = 8
_AWAITED = {
    SUCCESS: "job {}",
    ANY: "the end of job {}",
    FAILURE: "a failure of job {}",
    EACH: "its task of job {}",
    START: "the start of job {}",
}


def tasks(store: Store, rows: Sequence[Row]) -> list[View]:
    reasons, now = Reasons(store), time.time()
    # A queue may be long: one parse is quicker than many, and a dict quicker than a Row.
    all_details = json.loads(f"[{','.join(row['details'] for row in rows)}]")
    columns = rows[0].keys() if rows else []
    views = []
    for values, details in zip(rows, all_details, strict=True):
        row = dict(zip(columns, values, strict=True))
        job, number, state, started = row["job"], row["number"], row["state"], row["started"]
        views.append(
            {
                "id": label(job, number),
                "job": str(job),
                "index": None if number == NO_INDEX else number,
                "name": details["name"],
                "state": state,
                "reason": reasons.of(row) if state == PENDING else None,
                "status": row["status"],
                "cause": None if state == PENDING else row["cause"] or None,
                "rank_count": row["ranks"],
                "held": bool(row["held"]) and state == PENDING,
                "priority": -row["nice"],
                "time_limit_seconds": row["time_limit"] or None,
                "throttle": row["array_limit"],
                "hosts": row["hosts"].split(",") if row["hosts"] else [],
                "attempts": row["attempts"],
                "submitted": row["submitted"],
                "started": started,
                "ended": row["ended"],
                "wall_seconds": started and round((row["ended"] or now) - started, 3),
                "cpu_seconds": row["cpu_seconds"],
                "peak_memory_bytes": row["peak_memory"],
                "command": transitions.programs_of(details),
                "directory": details["directory"],
                "output": outputs.of_task(details, row),
                "scheduler": row["scheduler"],
                "slurm_id": row["former_slurm_id"] or details.get("slurm_id"),
                "slurm_cluster": details.get("cluster"),
                "via": details.get("via"),
            }
        )
    return views


def nodes(store: Store) -> list[View]:
    seats = [seat for task in transitions.holders(store) for seat in transitions.seats_of(task)]
    skip_busy = pool.skips_busy(store)
    return [
        {
            "host": host.name,
            "state": "drained" if host.drained else "down" if host.trouble else "up",
            "reason": host.trouble,
            "slots": host.slots,
            "slots_used": sum(len(seat.cores) for seat in seats if seat.host == host.name),
            "slots_busy": host.busy if skip_busy else None,
            "gpus": None if host.gpus is None else len(host.gpus),
            "gpus_used": sum(len(seat.gpus or ()) for seat in seats if seat.host == host.name),
            "load": host.load,
            "memory_bytes": host.memory,
            "free_memory_bytes": host.free_memory,
        }
        for host in pool.hosts(store)
    ]


class Reasons:
    """Why tasks wait. It is worked out when asked, since it changes for all whenever one ends."""

    def __init__(self, store: Store) -> None:
        self._trouble = manager_lock.trouble(store.path)
        self._waits: dict[int, list[str]] = {}
        query = "SELECT job, kind, needs, number FROM waits WHERE NOT settled"
        for job, kind, needs, number in store.rows(query):
            self._waits.setdefault(job, []).append(_AWAITED[kind].format(JobId(needs, number)))
        running = transitions.holders(store)
        self._counts = Counter(task["job"] for task in running)
        self._hosts, self._skip_busy = pool.hosts(store), pool.skips_busy(store)
        self._usable = pool.usable(self._hosts, self._skip_busy, time.time())
        self._free = policy.remaining(self._usable, map(pool.holding, running))
        self._by_need: dict[tuple[object, ...], str] = {}

    def of(self, task: Row | dict[str, Any]) -> str:
        job = task["job"]
        if task["held"] and task["scheduler"] == LOCAL:
            return "held"
        if task["blocked"] and (waits := self._waits.get(job)):
            return f"after {', '.join(waits[:_MOST_NAMED])}" + ", ..." * (len(waits) > _MOST_NAMED)
        if task["scheduler"] != LOCAL:
            return f"Slurm: {task['cause'] or 'None'}"
        if self._trouble:
            return self._trouble
        if (task["not_before"] or 0) > time.time():
            return time.strftime("until %Y-%m-%d %H:%M:%S", time.localtime(task["not_before"]))
        if task["array_limit"] and self._counts[job] >= task["array_limit"]:
            return f"the array runs {task['array_limit']} at a time"
        key = (
            task["ranks"],
            task["nodes"],
            task["cpus"],
            task["gpus"],
            task["memory"],
            task["demands"],
        )
        if key not in self._by_need:
            self._by_need[key] = self._for_need(transitions.need_of(task))
        return self._by_need[key]

    def _for_need(self, need: Need) -> str:
        if policy.shortage(need, pool.at_best(self._hosts)):
            return "it no longer fits the pool"
        if policy.shortage(need, self._usable):
            aside: dict[str, list[str]] = {}
            for host in self._hosts:
                busy = "busy with other work" if self._skip_busy and host.busy else None
                if why := pool.absence(host, self._skip_busy, time.time()) or busy:
                    aside.setdefault(why, []).append(host.name)
            return "; ".join(f"{why}: {', '.join(names[:4])}" for why, names in aside.items())
        if short := policy.shortage(need, self._free):
            return f"for free {short}"
        return "for its turn"
