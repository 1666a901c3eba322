"""The hosts that the embedded queue shares out, and what is known of them."""

from __future__ import annotations

import os
import time

from rte.base.errors import HostError, RteError, closest, quoted
from rte.base.text import counted
from rte.batch import transitions
from rte.batch.embedded import policy, survey
from rte.batch.model import Host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from sqlite3 import Row
    from typing import Any

    from rte.batch.model import Need
    from rte.batch.store import Store

# While tasks wait, a host that is down is asked this often; and with --skip-busy, every host.
RETRY_SECONDS = 3.0
SAMPLE_SECONDS = 10.0
STALE_SECONDS = 60.0  # an older sample is not acted on

_UNKNOWN = 1 << 62
_CAPACITY = ("slots", "gpus", "memory")


def hosts(store: Store) -> list[Host]:
    found = [Host(**row) for row in store.rows("SELECT * FROM hosts ORDER BY rowid")]
    return [
        host.replace(gpus=tuple(filter(None, str(host.gpus).split(","))))
        if host.gpus is not None
        else host
        for host in found
    ]


def skips_busy(store: Store) -> bool:
    return bool(store.setting("skip_busy"))


def prepare(store: Store) -> None:
    """Without a pool hostfile, the pool is this host as it is whenever the queue has run empty."""
    known = hosts(store)
    if not known or not (store.setting("hostfile") or transitions.has_work(store)):
        here = known[0] if known else Host(os.uname().nodename, local=True)
        facts = survey.gather()
        if any(getattr(here, name) != facts[name] for name in _CAPACITY):
            _save(store, [here.replace(**facts)])


def configure(store: Store, hostfile: str | None, skip_busy: bool | None) -> None:
    """What is None stays as it was."""
    if hostfile is not None:
        _replace(store, _read_hostfile(hostfile))
    if skip_busy is not None:
        with store.writing():
            store.configure("skip_busy", skip_busy)
    if skip_busy or hostfile is None:
        check(store)


def reset(store: Store) -> None:
    _replace(store, None)
    with store.writing():
        store.configure("skip_busy", False)


def check(store: Store, names: Sequence[str] | None = None) -> None:
    """Ask some hosts, or all, how they are."""
    from rte.batch.embedded import probe

    with store.writing():
        prepare(store)
        sample = skips_busy(store)
        chosen = [host for host in hosts(store) if names is None or host.name in names]
    answers = probe.ask(chosen, sample)
    with store.writing():
        known = hosts(store)
        _save(store, [_told(h, answers[h.name], sample) if h.name in answers else h for h in known])


def drain(store: Store, names: Sequence[str], drained: bool) -> None:
    with store.writing():
        prepare(store)
        for name in named(store, names):
            store.rows("UPDATE hosts SET drained = ? WHERE name = ?", drained, name)


def named(store: Store, names: Sequence[str], strict: bool = True) -> tuple[str, ...]:
    """Return the pool's own spelling of hosts. Unless `strict`, pass over those that it lacks."""
    own = [host.name for host in hosts(store)] if names else []
    known = {name.lower().partition(".")[0]: name for name in own} | {n.lower(): n for n in own}
    if here := known.get(os.uname().nodename.lower()):
        known["localhost"] = here
    for name in names:
        if strict and name.lower() not in known:
            meant = closest(name.lower(), known)
            remedy = f"Did you mean {known[meant]}?" if meant else "'rte nodes' lists its hosts."
            raise HostError(f"the pool has no host {quoted(name)}.", remedy)
    return tuple(known[name.lower()] for name in names if name.lower() in known)


def holding(task: Row) -> policy.Running:
    placement = {seat.host: seat.ranks for seat in transitions.seats_of(task)}
    deadline = task["started"] + (task["time_limit"] or float("inf"))
    return policy.Running(transitions.need_of(task), placement, deadline)


def is_due(host: Host, skip_busy: bool, now: float) -> bool:
    age = abs(now - host.checked)  # the clock may have been set back
    if host.drained:
        return False
    return age > RETRY_SECONDS if host.trouble else skip_busy and age > SAMPLE_SECONDS


def absence(host: Host, skip_busy: bool, now: float) -> str | None:
    """Say why a host takes no task at all."""
    if host.drained or host.trouble:
        return "drained" if host.drained else "down"
    return "being checked" if skip_busy and abs(now - host.checked) > STALE_SECONDS else None


def usable(members: Iterable[Host], skip_busy: bool, now: float) -> policy.Rooms:
    return {
        host.name: _room(host)._replace(slots=max(0, (host.slots or 0) - skip_busy * host.busy))
        for host in members
        if not absence(host, skip_busy, now)
    }


def at_best(members: Iterable[Host]) -> policy.Rooms:
    return {host.name: _room(host) for host in members}


def require_fit(members: Sequence[Host], need: Need) -> None:
    """Refuse a task that would not fit even with every host up and idle."""
    whose = "its" if need.hosts or need.exclude else "the pool's"
    members = [h for h in members if h.name in (need.hosts or [h.name])]
    if not (members := [host for host in members if host.name not in need.exclude]):
        raise RteError("--exclude leaves the job no host.", "'rte nodes' lists the pool's.")
    rooms = at_best(members)
    if (short := policy.shortage(need, rooms)) is None:
        return
    slots, gpus, memory, _ = (max(column) for column in zip(*rooms.values(), strict=True))
    wanted_gpus = f"{counted(need.gpus or need.host_gpus, 'GPU')} {_per(need.gpus)}"
    wanted_memory = f"{(need.memory or need.host_memory) >> 20:,} MiB {_per(need.memory)}"
    each = {
        "slots": f"{counted(need.cpus, 'slot')} each; the largest host has {slots:,}",
        "GPUs": f"{wanted_gpus}; the most on a host is {gpus:,}",
        "memory": f"{wanted_memory}; the largest host has {memory >> 20:,}",
        "hosts": f"exactly {counted(need.nodes, 'host')} between them"
        if need.nodes
        else f"at most {need.ranks_per_host} on a host",
    }[short]
    total = counted(sum(host.slots or 0 for host in members), "slot")
    raise RteError(
        f"the job can never fit {whose} {counted(len(members), 'host')} and {total}: "
        f"it asks for {counted(need.ranks, 'rank')} with {each}.",
        remedy="Ask for less, or name more hosts or slots with 'rte pool set HOSTFILE'.",
    )


def _per(for_each_rank: int) -> str:
    return "each" if for_each_rank else "on each host"


def _read_hostfile(path: str) -> list[Host]:
    """Read it as mpirun would. A host that gives no count has None for its slots."""
    from rte.base.model import App, HostFacts, JobSpec
    from rte.launcher import hostinfo, ras, rds

    spec = JobSpec((App(("true",), hostfile=path),))
    own_facts = HostFacts.from_json(hostinfo.gather())
    inventory = rds.discover(spec, lambda nodes: {node.name: own_facts for node in nodes}, env={})
    return [
        Host(
            os.uname().nodename if node.local else node.name,
            node.local,
            node.user,
            node.port,
            slots=None if node.facts else node.slots,
            gpus=node.gpus,
        )
        for node in ras.allocate(inventory, spec).nodes
    ]


def _replace(store: Store, members: Sequence[Host] | None) -> None:
    """Make these hosts the pool, or with None this host alone. Running tasks go on."""
    from rte.batch.embedded import probe

    chosen = members or [Host(os.uname().nodename, local=True)]
    answers = probe.ask(chosen)
    with store.writing():
        drained = {host.name for host in hosts(store) if host.drained and members}
        told = [_told(host, answers[host.name], sampled=False) for host in chosen]
        _save(store, [host.replace(drained=host.name in drained) for host in told])
        store.configure("hostfile", members is not None)


def _room(host: Host) -> policy.Room:
    gpus = None if host.gpus is None else len(host.gpus)
    counts = (host.slots, gpus, host.memory)
    return policy.Room(*(_UNKNOWN if count is None else count for count in counts))


def _told(host: Host, answer: Mapping[str, Any] | str, sampled: bool) -> Host:
    """What a host has is noted once. Later askers may see less of it, as from inside a job."""
    if isinstance(answer, str):
        return host.replace(trouble=answer, checked=time.time(), load=None, free_memory=None)
    fixed = {name: getattr(host, name) for name in _CAPACITY if getattr(host, name) is not None}
    return host.replace(**{**answer, **fixed}, trouble=None, checked=time.time() * sampled)


def _save(store: Store, members: Sequence[Host]) -> None:
    store.rows("DELETE FROM hosts")
    for host in members:
        row = host.as_dict() | {"gpus": None if host.gpus is None else ",".join(host.gpus)}
        marks = ", ".join("?" * len(row))
        store.rows(f"INSERT INTO hosts ({', '.join(row)}) VALUES ({marks})", *row.values())
