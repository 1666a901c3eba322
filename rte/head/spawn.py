"""MPI_Comm_spawn: place a new world on the job's allocation, and start it like the first.

The request is described in `rte.registry.wire`. A refusal goes to the caller and ends nothing.
"""

from __future__ import annotations

import json
import os
from collections import Counter
from heapq import heapify, heappop, heappush

from rte import ras, rmaps
from rte.errors import MappingError, RteError, quoted
from rte.head.parent import PORT_VARIABLE
from rte.model import MAX_RANKS, HostList, Inventory, Policy, Share
from rte.registry import wire
from rte.text import counted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from rte.daemon.channel import Answer
    from rte.head.job import Job
    from rte.head.world import Rank
    from rte.model import App, Node


def serve(job: Job, parent: Rank, request: Mapping[str, str], answer: Answer) -> None:
    def reply(refusal: object) -> None:
        fields = {"rc": -1, "msg": wire.escape(str(refusal))} if refusal else {"rc": 0}
        answer(wire.encode("rte_spawn_result", **fields).decode())

    try:
        apps, values = _parse(request, parent.app)
        spec = job.spec.replace(apps=apps, policy=Policy(), stdin="none", preload=())
        job_map = rmaps.map_job(ras.allocate(_inventory(job, apps), spec), spec)
        universe_size = job.worlds[0].universe_size
        job.start_world(spec, job_map.replace(universe_size=universe_size), values, reply)
    except RteError as error:
        reply(error)


def _parse(request: Mapping[str, str], parent: App) -> tuple[tuple[App, ...], dict[str, str]]:
    try:
        document = json.loads(wire.unescape(request["request"]))
        apps = tuple(_app(parent, **app) for app in document["apps"])
        values = {str(key): str(value) for key, value in document["values"].items()}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise RteError(f"the spawn request is not understood: {error}") from None
    if not 0 < sum(app.np or 0 for app in apps) <= MAX_RANKS:
        raise RteError(f"a spawn starts from 1 to {MAX_RANKS:,} ranks.")
    return apps, values


def _app(parent: App, argv: Sequence[str], count: int, info: Mapping[str, Any]) -> App:
    """Children have their parent's variables and directory, unless `info` says otherwise."""
    wdir, path = info.get("wdir"), info.get("path")
    if not argv or int(count) < 1 or "\0" in "".join([*argv, wdir or "", path or ""]):
        raise ValueError("each app needs a command without NUL, and a count of 1 or more")
    return parent.replace(
        argv=tuple(argv),
        np=int(count),
        hosts=tuple(filter(None, map(str.strip, info.get("host", "").split(",")))),
        env={name: value for name, value in parent.env.items() if name != PORT_VARIABLE},
        wdir=os.path.join(parent.wdir or "", wdir) if wdir else parent.wdir,
        path=(*path.split(":"), *parent.path) if path else parent.path,
    )


def _inventory(job: Job, apps: Sequence[App]) -> Inventory:
    """Offer each app just the slots that it needs, on the hosts that are the least loaded."""
    nodes = [node for node in job.allocation.nodes if node.slots]
    load = Counter(r.host.name for r in job.ranks if not (r.exited or r.world.cancelled))
    strict = job.spec.policy.oversubscribe is False
    lists = []
    for app in apps:
        eligible = {_find(name, nodes) for name in app.hosts} or range(len(nodes))
        heap = [(load[nodes[index].name] / nodes[index].slots, index) for index in eligible]
        heapify(heap)
        taken: Counter[int] = Counter()
        while (missing := (app.np or 0) - taken.total()) > 0:
            if not heap:
                raise MappingError(f"the job's hosts have no room for {counted(missing, 'rank')}.")
            node = nodes[index := heappop(heap)[1]]
            if load[node.name] < (node.slots if strict else node.max_slots or MAX_RANKS):
                taken[index] += 1
                load[node.name] += 1
                heappush(heap, (load[node.name] / node.slots, index))
        shares = tuple(Share(index, count, declared=False) for index, count in taken.items())
        lists.append(HostList("the spawn", shares, adds=True))
    unlimited = tuple(node.replace(limit=None, max_slots=None) for node in nodes)
    return Inventory(unlimited, tuple(lists), tuple(range(len(apps))))


def _find(name: str, nodes: Sequence[Node]) -> int:
    spellings = {name.lower(), name.lower().partition(".")[0]}
    here = bool(spellings & {"localhost", "127.0.0.1", os.uname().nodename.lower()})
    for index, node in enumerate(nodes):
        if node.name.lower() in spellings or (node.local and here):
            return index
    raise MappingError(
        f"the host {quoted(name)} is not one of the job's.",
        remedy="Add it to --host or --hostfile.",
    )
