"""MPI_Comm_spawn: place a new world on the job's allocation, and start it like the first.

The request is described in `rte.protocol.pmi_wire`. A refusal goes to the caller and ends nothing.
"""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from heapq import heapify, heappop, heapreplace

from rte.base.errors import MappingError, RteError, quoted
from rte.base.model import MAX_RANKS, HostList, Inventory, Policy, Share
from rte.base.text import counted
from rte.launcher import ras, rmaps
from rte.launcher.head.parent import PORT_VARIABLE
from rte.launcher.rds.hostfile import read_hostfile
from rte.launcher.rds.hostlist import parse_list
from rte.protocol import pmi_wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from rte.base.model import Allocation, App, Node
    from rte.launcher.head.job import Job
    from rte.launcher.head.state import JobState
    from rte.launcher.head.world import JobRank
    from rte.launcher.rds.entry import Entry
    from rte.protocol.messages import Request

_MAPPING = re.compile(
    r"(?:(?P<by>slot|node)|ppr:(?P<count>[1-9][0-9]{0,6}):node)?"
    r"(?:(?:^|[:,])(?:(?P<no>no)?(?P<over>oversubscribe)|noinherit|span))*"
)


def serve(parent: JobRank, call: Request, job: Job, allocation: Allocation) -> None:
    state = job.state

    def answer(**fields: object) -> None:
        call.answer(pmi_wire.encode("rte_spawn_result", **fields).decode())

    def reply(refusal: object) -> None:
        if refusal:
            answer(rc=-1, msg=pmi_wire.escape(str(refusal)))
        else:  # a rank makes one request at a time
            answer(rc=0, world=[each for each in state.worlds if each.parent is parent][-1].name)

    if "abandon" in call.request:
        for world in state.worlds:
            if world.parent is parent and world.name == call.request["abandon"]:
                job.abandon(world, pmi_wire.unescape(call.request["reason"]))
        answer(rc=0)
        return
    try:
        apps, policies, values = _parse(call.request, parent.app)
        apps = tuple(map(parent.host.link.restore, apps))
        orders = {policy.rank_by for policy in policies}
        if len(orders - {None}) > 1:
            raise RteError("the programs of one spawn cannot have their ranks in different orders.")
        gpus = state.worlds[0].spec.policy.gpus_per_rank
        policy = Policy(rank_by=next(filter(None, orders), None), gpus_per_rank=gpus)
        if gpus:  # they may be shared, as slots may
            policy = policy.replace(oversubscribe=True)
        spec = state.worlds[0].spec.replace(apps=apps, policy=policy, stdin="none", preload=())
        inventory = _inventory(state, allocation, apps, policies)
        job_map = rmaps.map_job(ras.allocate(inventory, spec), spec, _busy_gpus(state))
        universe_size = state.worlds[0].universe_size
        job.start_world(spec, job_map.replace(universe_size=universe_size), values, reply, parent)
    except RteError as error:
        reply(error)


def _parse(
    request: Mapping[str, str], parent: App
) -> tuple[tuple[App, ...], list[Policy], dict[str, str]]:
    try:
        document = json.loads(pmi_wire.unescape(request["request"]))
        apps = tuple(_app(parent, **app) for app in document["apps"])
        policies = [_policy(app["info"]) for app in document["apps"]]
        values = {str(key): str(value) for key, value in document["values"].items()}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise RteError(f"the spawn request is not understood: {error}") from None
    if not 0 < sum(app.np or 0 for app in apps) <= MAX_RANKS:
        raise RteError(f"a spawn starts from 1 to {MAX_RANKS:,} ranks.")
    return apps, policies, values


def _app(parent: App, argv: Sequence[str], count: int, info: Mapping[str, Any]) -> App:
    """Children have their parent's variables and directory, unless `info` says otherwise."""
    wdir, path = info.get("wdir"), info.get("path")
    if not argv or int(count) < 1 or "\0" in "".join([*argv, *info.values()]):
        raise ValueError("each app needs a command without NUL, and a count of 1 or more")
    env = {name: value for name, value in parent.env.items() if name != PORT_VARIABLE}
    return parent.replace(
        argv=tuple(argv),
        np=int(count),
        hosts=(info["host"],) if info.get("host") else (),
        hostfile=info.get("hostfile"),
        env=env | dict(line.split("=", 1) for line in info.get("env", "").split("\n") if line),
        wdir=os.path.join(parent.wdir or "", wdir) if wdir else parent.wdir,
        path=(*path.split(":"), *parent.path) if path else parent.path,
    )


def _policy(info: Mapping[str, str]) -> Policy:
    """Its `map_by` is empty if the least loaded hosts are to come first."""
    if late := [key for key in info if key.startswith("ompi_preload")]:
        raise RteError(
            f"the info key {late[0]} comes too late: the job's files have been copied.",
            remedy="Give mpirun --preload-files, or --ship.",
        )
    mapping = _MAPPING.fullmatch(info.get("map_by", "").strip().lower())
    order = info.get("rank_by", "").strip().lower()
    for key, supported in (
        ("map_by", mapping),
        ("rank_by", order in ("", "slot", "node")),
        ("bind_to", info.get("bind_to", "none").strip().lower() == "none"),
    ):
        if not supported:
            raise RteError(
                f"the info key {key} cannot be {quoted(info[key])}: ranks that join a running job "
                "are not bound.",
                remedy="Map by slot, node or ppr:N:node, rank by slot or node, and bind to none.",
            )
    assert mapping
    return Policy(
        map_by=mapping["by"] or "",
        per_node=int(mapping["count"]) if mapping["count"] else None,
        rank_by=order or ("node" if mapping["by"] == "node" else None),
        oversubscribe=not mapping["no"] if mapping["over"] else None,
    )


def _busy_gpus(state: JobState) -> dict[str, list[str]]:
    busy: dict[str, list[str]] = {}
    for rank in state.ranks:
        if not (rank.exited or rank.world.cancelled):
            busy.setdefault(rank.host.name, []).extend(rank.gpus or ())
    return busy


def _inventory(
    state: JobState, allocation: Allocation, apps: Sequence[App], policies: Sequence[Policy]
) -> Inventory:
    """Offer each app just the slots that it needs."""
    own = state.worlds[0].spec.policy
    nodes = [rmaps.within_gpus(node, apps, own) for node in allocation.nodes]
    lost = {rank.host.name for rank in state.ranks if rank.host.loss}
    if state.worlds[0].spec.params.recovers:  # or a second try would fail like the first
        lost |= state.unreachable
    nodes = [node for node in nodes if node.slots and node.name not in lost]
    load = Counter(r.host.name for r in state.ranks if not (r.exited or r.world.cancelled))
    lists = []
    for app, policy in zip(apps, policies, strict=True):
        if policy.oversubscribe is None:
            policy = policy.replace(oversubscribe=own.oversubscribe)
        taken = _deal(app, policy, nodes, load)
        shares = tuple(Share(index, count, declared=False) for index, count in taken.items())
        lists.append(HostList("the spawn", shares, adds=True))
    unlimited = tuple(node.replace(limit=None, max_slots=None) for node in nodes)
    return Inventory(unlimited, tuple(lists), tuple(range(len(apps))))


def _deal(app: App, policy: Policy, nodes: Sequence[Node], load: Counter[str]) -> Counter[int]:
    """Return how many of an app's ranks each node gets, and add them to `load`."""
    entries = _entries(app, nodes)
    has_counts = any(mentions[1:] or mentions[0].slots for mentions in entries.values())
    counts = {
        index: sum(each.slots or (nodes[index].slots if each.all_cores else 1) for each in mentions)
        for index, mentions in entries.items()
    }
    eligible = list(entries) or range(len(nodes))
    taken: Counter[int] = Counter()

    def turn(index: int) -> float:
        """The lowest is served next, and among equals the first in the list."""
        if policy.per_node:
            return 0
        if policy.map_by == "node":
            return taken[index]
        if has_counts:
            return taken[index] // counts[index]
        busy = load[nodes[index].name] / nodes[index].slots
        return int(busy) if policy.map_by == "slot" else busy

    def has_room(index: int) -> bool:
        node, strict = nodes[index], policy.oversubscribe is False
        limits = [policy.per_node, *(each.max_slots for each in entries.get(index, ()))]
        limits += [counts[index]] if strict and has_counts else []
        return taken[index] < min(filter(None, limits), default=MAX_RANKS) and load[node.name] < (
            node.slots if strict else node.max_slots or MAX_RANKS
        )

    heap = [(turn(index), place, index) for place, index in enumerate(eligible)]
    heapify(heap)
    for missing in range(app.np or 0, 0, -1):
        while heap and not has_room(heap[0][2]):
            heappop(heap)
        if not heap:
            raise MappingError(f"the job's hosts have no room for {counted(missing, 'rank')}.")
        _, place, index = heap[0]
        taken[index] += 1
        load[nodes[index].name] += 1
        heapreplace(heap, (turn(index), place, index))
    return taken


def _entries(app: App, nodes: Sequence[Node]) -> dict[int, list[Entry]]:
    """Return each mention of the hosts that the app names. As for mpirun, a list beats a file."""
    entries: list[Entry] = read_hostfile(app.hostfile) if app.hostfile else []
    if app.hosts:
        entries = parse_list(app.hosts[0], "the info key host")
    by_node: dict[int, list[Entry]] = {}
    for entry in entries:
        by_node.setdefault(_find(entry.name, nodes), []).append(entry)
    return by_node


def _find(name: str, nodes: Sequence[Node]) -> int:
    spellings = {name.lower(), name.lower().partition(".")[0]}
    here = bool(spellings & {"localhost", "127.0.0.1", os.uname().nodename.lower()})
    for index, node in enumerate(nodes):
        if node.name.lower() in spellings or (node.local and here):
            return index
    raise MappingError(
        f"the host {quoted(name)} is not one of the job's, or has been lost.",
        remedy="Name another, or add it to --host or --hostfile.",
    )
