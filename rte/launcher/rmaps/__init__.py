"""RMAPS, rank mapping: which rank runs where, on which CPUs and GPUs. Pure.

Each app in turn has its ranks shared out over its hosts (`choice`), seated inside each host
(`host`, `binding`), and then numbered.
"""

from __future__ import annotations

from collections import Counter

from rte.base.errors import MappingError
from rte.base.model import LEVELS, JobMap, Placement
from rte.base.text import counted
from rte.launcher.rmaps import binding, policies, refusals
from rte.launcher.rmaps.choice import Choice
from rte.launcher.rmaps.display import format_allocation, format_bindings, format_map
from rte.launcher.rmaps.host import Host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence

    from rte.base.model import Allocation, App, CpuSet, JobSpec, Node, Policy

    Seated = tuple[int, int, CpuSet | None]  # a rank's app, node and CPUs

__all__ = ["format_allocation", "format_bindings", "format_map", "map_job", "within_gpus"]


def map_job(
    allocation: Allocation, spec: JobSpec, busy_gpus: Mapping[str, Sequence[str]] | None = None
) -> JobMap:
    """`busy_gpus` names, by host, a GPU for each rank that is already running on it."""
    policy = spec.policy
    hosts = _hosts(allocation, policy)
    walked = [0] * len(allocation.lists)
    seated: list[Seated] = []
    notices: list[str] = []
    for app, list_index in enumerate(allocation.app_lists):
        choice = Choice(allocation, spec, hosts, app, len(seated))
        chosen = choice.nodes(walked[list_index])
        notices += filter(None, [choice.notice])
        walked[list_index] += len(chosen)
        order = _rank_order(policy, allocation.lists[list_index].wraps)
        seated += _seat(app, chosen, hosts, order)

    if isinstance(spec.stdin, int) and spec.stdin >= len(seated):
        raise MappingError(f"--stdin {spec.stdin}: the job's last rank is {len(seated) - 1}.")
    if policy.map_by == "rankfile" and policy.bind_to:
        seated = list(_pinned(seated, allocation, policy))
    crowded = _crowded(hosts, policy)
    used = {node: index for index, node in enumerate(_in_use(allocation, hosts))}
    if policy.bind_to is None or crowded:
        unbound = crowded or used
        seated = [(app, node, None if node in unbound else cpus) for app, node, cpus in seated]
    shares = _gpu_shares(seated, hosts, spec, busy_gpus or {}) if policy.gpus_per_rank else {}
    return JobMap(
        nodes=tuple(hosts[node].node for node in used),
        ranks=tuple(_placements(seated, used, shares, hosts, spec)),
        universe_size=max(len(seated), sum(node.slots for node in allocation.nodes)),
        notices=(*notices, *_notices(hosts, crowded, policy)),
    )


def within_gpus(node: Node, apps: Sequence[App], policy: Policy) -> Node:
    """Return the node with no more slots than it has GPUs for."""
    if not policy.gpus_per_rank:
        return node
    host = Host(node, policy, [])
    pools = [host.named_gpus(app) or () if node.gpus_unknown else host.gpus(app) for app in apps]
    return node.replace(slots=min(node.slots, min(map(len, pools)) // policy.gpus_per_rank))


def _hosts(allocation: Allocation, policy: Policy) -> list[Host]:
    known: dict[object, list[list[CpuSet]]] = {}  # a cluster has many hosts but few kinds
    hosts = []
    for node in allocation.nodes:
        rows: list[list[CpuSet]] = []
        if policy.needs_topology and node.facts and policy.map_by != "rankfile":
            kind = tuple(node.facts.topology.items())
            if kind not in known:
                known[kind] = binding.seat_rows(node.facts.topology, policy, node.name)
            rows = known[kind]
        hosts.append(Host(node, policy, rows))
    return hosts


def _rank_order(policy: Policy, wraps: bool) -> str | None:
    """Return how to number an app's ranks; None keeps the order of a list that was walked."""
    if policy.map_by == "rankfile":
        return None
    if policy.rank_by == "span" and policy.map_by == "slot":
        return "slot"  # every slot is an object of its own
    if policy.rank_by or wraps or policy.map_by == "seq":
        return policy.rank_by
    if policy.map_by in LEVELS:
        return "span" if policy.span else "fill"
    return policy.map_by


def _seat(
    app: int, chosen: Sequence[int], hosts: Sequence[Host], order: str | None
) -> list[Seated]:
    """Return an app's ranks in order, given the node of each, with hosts first in list order."""
    by_object = order in ("fill", "span")
    queues: dict[tuple[int, int], list[Seated]] = {}  # for each host, or each object of each
    for node, count in Counter(chosen).items():
        seats = hosts[node].take(count)
        for target, cpus in sorted(seats, key=lambda seat: seat[0]) if by_object else seats:
            queues.setdefault((node, target if by_object else 0), []).append((app, node, cpus))
    if order is None:
        fronts = {node: iter(queue) for (node, _), queue in queues.items()}
        return [next(fronts[node]) for node in chosen]
    if order in ("node", "span"):
        return policies.in_turn(list(queues.values()))
    return [seated for queue in queues.values() for seated in queue]


def _pinned(seated: Sequence[Seated], allocation: Allocation, policy: Policy) -> Iterator[Seated]:
    for rank, (app, index, _) in enumerate(seated):
        pin, node = allocation.pins[rank], allocation.nodes[index]
        if pin.cpus is None or node.facts is None:
            yield app, index, None
        else:
            topology = node.facts.topology
            yield app, index, binding.pinned(topology, pin.cpus, policy.cpu, pin.where, node.name)


def _crowded(hosts: Sequence[Host], policy: Policy) -> set[int]:
    """Return the hosts whose ranks stay unbound, since they would have to share CPUs."""
    if policy.bind_to is None or policy.overload:
        return set()
    crowded = {index for index, host in enumerate(hosts) if host.overloaded()}
    if crowded and not policy.bind_if_room:
        host = hosts[min(crowded)]
        raise refusals.cannot_bind(host.ranks, [host], policy)
    return crowded


def _in_use(allocation: Allocation, hosts: Sequence[Host]) -> list[int]:
    listed = dict.fromkeys(share.node for each in allocation.lists for share in each.shares)
    return [node for node in listed if hosts[node].ranks]


def _gpu_shares(
    seated: Sequence[Seated],
    hosts: Sequence[Host],
    spec: JobSpec,
    busy: Mapping[str, Sequence[str]],
) -> dict[int, list[tuple[str, ...]]]:
    """Return the GPUs of each node's ranks."""
    from rte.launcher.rmaps.gpu_shares import share

    ranks: dict[int, list[tuple[Sequence[str], CpuSet | None]]] = {}
    for app, index, cpus in seated:
        ranks.setdefault(index, []).append((hosts[index].gpus(spec.apps[app]), cpus))
    shares = {}
    for index, its_ranks in ranks.items():
        node = hosts[index].node
        users = Counter(busy.get(node.name, ()))
        shares[index] = share(its_ranks, spec.policy.gpus_per_rank or 0, node.facts, users)
    return shares


def _placements(
    seated: Sequence[Seated],
    used: dict[int, int],
    shares: Mapping[int, Sequence[tuple[str, ...]]],
    hosts: Sequence[Host],
    spec: JobSpec,
) -> Iterator[Placement]:
    local_ranks = dict.fromkeys(used, 0)
    for rank, (app, node, cpus) in enumerate(seated):
        local_rank = local_ranks[node]
        local_ranks[node] += 1
        gpus = None
        if hosts[node].node.gpus_unknown and hosts[node].named_gpus(spec.apps[app]) is None:
            raise refusals.unknown_gpus(hosts[node])
        if spec.policy.gpus_per_rank is not None:
            gpus = shares[node][local_rank] if shares else ()
        elif hosts[node].node.gpus is not None:  # the others are other jobs'
            gpus = tuple(hosts[node].gpus(spec.apps[app]))
        yield Placement(rank, app, used[node], local_rank, cpus, gpus)


def _notices(hosts: Sequence[Host], crowded: set[int], policy: Policy) -> Iterator[str]:
    """Say when a default was passed without the user asking for that."""
    if policy.oversubscribe:
        return
    if over := [host for host in hosts if host.ranks > host.node.slots]:
        node = over[0].node
        more = f"{counted(len(over) - 1, 'other host')} {'are' if over[2:] else 'is'}"
        others = f"; {more} oversubscribed too" if over[1:] else ""
        yield f"{node.name} runs {over[0].ranks} ranks on {counted(node.slots, 'slot')}{others}."
    if crowded:
        name = hosts[min(crowded)].node.name
        yield f"ranks are not bound on {name}, since they would have to share {policy.cpu}s."
