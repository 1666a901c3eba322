"""Sharing an app's ranks out over its hosts, or saying why they do not fit."""

from __future__ import annotations

from collections import Counter

from rte.errors import MappingError
from rte.hostinfo import visible_gpus
from rte.model import MAX_RANKS
from rte.rmaps import policies
from rte.rmaps.host import UNLIMITED
from rte.text import counted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from rte.model import Allocation, App, HostList, JobSpec, Policy
    from rte.rmaps.host import Host


class Chooser:
    """Picks the hosts of one app after another."""

    def __init__(self, allocation: Allocation, spec: JobSpec, hosts: Sequence[Host]) -> None:
        self._allocation = allocation
        self._spec = spec
        self._policy = spec.policy
        self._hosts = hosts
        self._walked = [0] * len(allocation.lists)  # an app goes on where the last one stopped

    def choose(self, app_index: int, first_rank: int) -> list[int]:
        """Return a node for each rank. Hosts first appear in the order of their list."""
        app, list_index = self._spec.apps[app_index], self._allocation.app_lists[app_index]
        listed = self._allocation.lists[list_index]
        if self._policy.map_by == "rankfile":
            nodes = self._by_rankfile(app, listed, first_rank)
        elif self._policy.map_by == "seq" or listed.wraps:
            nodes = self._by_walking(app, listed, first_rank, self._walked[list_index])
            self._walked[list_index] += len(nodes)
        else:
            return self._by_room(app, listed, first_rank)
        self._check_each_host(nodes, app, listed)
        return nodes

    def _by_room(self, app: App, listed: HostList, first_rank: int) -> list[int]:
        policy = self._policy
        shares = [
            each for each in listed.shares if not (each.if_empty and self._hosts[each.node].ranks)
        ]
        hosts = [self._hosts[share.node] for share in shares]
        pairs = list(zip(hosts, shares, strict=True))
        allowed = [host.allowed(share) for host, share in pairs]
        seats = [host.seats_left() for host in hosts]
        gpus = [self._gpu_room(host, app) for host in hosts]
        most = list(map(min, allowed, seats, gpus))
        free = [
            min(host.free(share), room) for (host, share), room in zip(pairs, most, strict=True)
        ]

        pattern = self._pattern(hosts)
        if pattern is None and app.np is None:
            self._require_count(app)
        count = _checked(app.np or sum(pattern or free), first_rank)
        if pattern is not None:
            if count > sum(pattern):
                raise MappingError(
                    f"{count:,} ranks were asked for, but the count for each "
                    f"{policy.map_by if policy.per_object else 'host'} gives {sum(pattern):,}.",
                    remedy=f"Use -n {sum(pattern)}, leave -n out, or add hosts.",
                )
            allowed, most = list(map(min, allowed, pattern)), list(map(min, most, pattern))
        if count == 0 or count > sum(most):
            wanted = count or 1
            if wanted > sum(allowed) or not any(host.free(share) for host, share in pairs):
                raise self._too_few_slots(wanted, sum(allowed), listed, first_rank)
            if wanted > sum(map(min, allowed, seats)):
                raise cannot_bind(wanted, hosts, policy)
            raise self._too_few_gpus(wanted, hosts, app)

        if pattern is not None:
            places = policies.fill(count, most)
        elif policy.map_by == "node" or policy.span:
            # Open MPI 5 deals blind to slots whenever it may oversubscribe.
            rooms = most if policy.oversubscribe or count > sum(free) else free
            hands = [len(host.rows) or 1 for host in hosts] if policy.span else None
            places = policies.deal(count, rooms, hands)
        else:
            places = policies.by_slot(count, free, most)
        return [shares[place].node for place in places]

    def _pattern(self, hosts: Sequence[Host]) -> list[int] | None:
        """Return each host's count under -N or ppr."""
        per_node, per_object = self._policy.per_node, self._policy.per_object
        if per_object:
            return [min(per_object * len(host.rows), per_node or UNLIMITED) for host in hosts]
        return [per_node] * len(hosts) if per_node else None

    def _by_walking(self, app: App, listed: HostList, first_rank: int, start: int) -> list[int]:
        shares = listed.shares
        if self._policy.map_by == "seq":
            left = len(shares) - start
            if not 0 < (app.np or left) <= left:
                raise MappingError(
                    f"Mapping by seq takes a line for each rank, and {listed.source} has only "
                    f"{len(shares):,}.",
                    remedy="Name a host again for each further rank.",
                )
            return [share.node for share in shares[start : start + (app.np or left)]]
        slots = [share.slots for share in shares]
        if not any(slots):
            raise self._too_few_slots(app.np or 1, 0, listed, first_rank)
        count = _checked(app.np or sum(slots), first_rank)
        return [shares[place].node for place in policies.round_the_list(start, count, slots)]

    def _by_rankfile(self, app: App, listed: HostList, first_rank: int) -> list[int]:
        pins = self._allocation.pins
        end = first_rank + app.np if app.np else max(*pins, first_rank) + 1
        usable = {share.node for share in listed.shares}
        for rank in range(first_rank, end):
            if rank not in pins:
                raise MappingError(
                    f"The {listed.source} does not place rank {rank}.",
                    remedy=f"Add a line such as: rank {rank}=HOST slot=0",
                )
            if pins[rank].node not in usable:
                raise MappingError(f"{pins[rank].where}: --nolocal forbids this host.")
        return [pins[rank].node for rank in range(first_rank, end)]

    def _check_each_host(self, nodes: Sequence[int], app: App, listed: HostList) -> None:
        for node, count in Counter(nodes).items():
            host = self._hosts[node]
            if count > host.allowed():
                raise MappingError(
                    f"Following {listed.source} puts {counted(host.ranks + count, 'rank')} on "
                    f"{host.node.name}, which has room for {host.ranks + host.allowed()}.",
                    remedy=self._more_slots("Use fewer ranks"),
                )
            if count > host.seats_left():
                raise cannot_bind(host.ranks + count, [host], self._policy)
            if count > self._gpu_room(host, app):
                raise self._too_few_gpus(host.ranks + count, [host], app)

    def _require_count(self, app: App) -> None:
        if len(self._spec.apps) > 1 and not (app.hosts or app.hostfile):
            raise MappingError(
                f"{app.argv[0]} has no rank count, and the job has more than one program.",
                remedy="Give each program its own -n.",
            )

    def _gpu_room(self, host: Host, app: App) -> int:
        if not (per_rank := self._policy.gpus_per_rank):
            return UNLIMITED
        room = len(gpus_of(host, visible_gpus(app.env))) // per_rank
        return UNLIMITED if room and self._policy.oversubscribe else max(0, room - host.ranks)

    def _too_few_slots(self, count: int, room: int, listed: HostList, before: int) -> MappingError:
        if (
            not any(self._hosts[share.node].free(share) for share in listed.shares)
            and room >= count
        ):
            return MappingError(f"No slot is free in {listed.source}.", "Give a count with -n.")
        asked = f"{counted(count, 'rank')} {'was' if count == 1 else 'were'} asked for"
        after = f" after the {counted(before, 'rank')} of the programs before" if before else ""
        return MappingError(
            f"{asked}, but {listed.source} has room for {room:,}{after}.",
            remedy=self._more_slots(f"Use -n {room}" if room else "Raise the slot counts"),
        )

    def _more_slots(self, fewer: str) -> str:
        last = "raise max_slots" if self._policy.oversubscribe else "pass --oversubscribe"
        return f"{fewer}, add hosts, or {last}."

    def _too_few_gpus(self, count: int, hosts: Sequence[Host], app: App) -> MappingError:
        have = sum(len(gpus_of(host, visible_gpus(app.env))) for host in hosts)
        return MappingError(
            f"{counted(count, 'rank')} with {counted(self._policy.gpus_per_rank or 0, 'GPU')} each "
            f"cannot be placed: {_holder(hosts)} {counted(have, 'GPU')}.",
            remedy="Use fewer ranks, check CUDA_VISIBLE_DEVICES, or pass --oversubscribe to share.",
        )


def gpus_of(host: Host, from_app: Sequence[str] | None) -> Sequence[str]:
    """Return the GPUs to share out: those of ``-x CUDA_VISIBLE_DEVICES``, or else the host's."""
    if from_app is not None:
        return from_app
    return host.node.facts.gpus if host.node.facts else ()


def cannot_bind(count: int, hosts: Sequence[Host], policy: Policy) -> MappingError:
    seats = sum(host.seats for host in hosts)
    each = counted(policy.cpus_per_rank or 1, policy.cpu)
    inside = policy.map_by if policy.map_by not in ("slot", "node", "seq") else "package"
    each += f" of one {inside}" if (policy.cpus_per_rank or 1) > 1 else ""
    share = f"let them share with --bind-to {policy.bind_to}:overload-allowed"
    return MappingError(
        f"{counted(count, 'rank')} cannot be bound with {each} for each: "
        f"{_holder(hosts)} room for {seats:,}.",
        remedy=f"Use fewer ranks, or {share}." if seats else "Ask for fewer with PE=, or drop it.",
    )


def _holder(hosts: Sequence[Host]) -> str:
    return f"the {len(hosts):,} hosts have" if hosts[1:] else f"{hosts[0].node.name} has"


def _checked(count: int, first_rank: int) -> int:
    if first_rank + count > MAX_RANKS:
        raise MappingError(f"{first_rank + count:,} ranks are over the limit of {MAX_RANKS:,}.")
    return count
