"""Which of a job's hosts an attempt runs on, when some may be down. It only computes.

A job keeps its number of ranks, unless ``-n MIN:MAX`` allows others.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from rte.base.errors import MappingError, RteError
from rte.base.model import Allocation, HostList, Inventory, JobMap, JobSpec
from rte.base.text import counted
from rte.launcher import ras, rmaps
from rte.launcher.pls.failure import HostFailure, launch_error

Placed = tuple[Allocation, JobMap]


class Spares:
    """The hosts that could not be probed are never used, since nothing is known of them."""

    def __init__(
        self, spec: JobSpec, inventory: Inventory, unprobed: Mapping[str, HostFailure]
    ) -> None:
        self.down = dict(unprobed)  # those that did not answer for this attempt
        self._unprobed = unprobed
        self._spec = spec
        self._inventory = inventory
        self._suspects: set[str] = set()  # they have failed before, and so are tried last
        self._latest = self._full = self._fit(inventory)
        self.first_map = self._full[1]
        if not spec.fewest_ranks:
            counts = Counter(placed.app for placed in self._full[1].ranks)
            apps = (app.replace(np=counts[index]) for index, app in enumerate(spec.apps))
            self._spec = spec.replace(apps=tuple(apps))

    def next_attempt(self, lost: Iterable[str]) -> None:
        self._suspects |= {*lost, *self.down}
        self.down = dict(self._unprobed)

    def failed(self, failures: Mapping[str, HostFailure]) -> None:
        """One dead host can fail a whole step of Slurm, so the others get another try."""
        known = {host: why for host, why in failures.items() if host in self._suspects}
        self.down |= known or failures

    def place(self) -> Placed:
        """Map the job on the hosts that may answer, or raise why those are too few."""
        if not (avoided := self._suspects | self.down.keys()):
            return self._latest
        if avoided != self.down.keys():
            with suppress(RteError):
                inventory, placed = self._without(avoided)
                if len(placed[1].ranks) == len(self._full[1].ranks):
                    self._inventory, self._latest = inventory, placed
                    return placed
        try:
            self._inventory, self._latest = self._without(self.down)
        except RteError as error:
            raise self._too_few(error) from None
        return self._latest

    def _without(self, names: Collection[str]) -> tuple[Inventory, Placed]:
        """Also return the whole inventory in its new order, which later attempts start from."""
        nodes = self._inventory.nodes
        out = {index for index, node in enumerate(nodes) if node.name in names}
        in_use = {node.name for node in self._latest[1].nodes}
        busy = {index for index, node in enumerate(nodes) if node.name in in_use}
        lists = tuple(_with_spares_moved_up(hosts, out, busy) for hosts in self._inventory.lists)
        usable = tuple(
            hosts.replace(shares=tuple(each for each in hosts.shares if each.node not in out))
            for hosts in lists
        )
        placed = self._fit(self._inventory.replace(lists=usable))
        if any(node.name in names for node in placed[1].nodes):
            raise MappingError("the rankfile names no other host for their ranks.")
        may_crowd = self._spec.policy.oversubscribe or _is_crowded(self._full[1])
        if _is_crowded(placed[1]) and not may_crowd:
            raise MappingError(
                f"the others have no room for {counted(len(placed[1].ranks), 'rank')}."
            )
        return self._inventory.replace(lists=lists), placed

    def _fit(self, inventory: Inventory) -> Placed:
        spec, allocation = self._spec, ras.allocate(inventory, self._spec)
        if not (fewest := spec.fewest_ranks):
            return allocation, rmaps.map_job(allocation, spec)

        def mapped(count: int | None) -> JobMap:
            return rmaps.map_job(allocation, spec.replace(apps=(spec.apps[0].replace(np=count),)))

        room = len((filled := mapped(None)).ranks)
        count = max(fewest, min(room, spec.apps[0].np or room))
        return allocation, filled if count == room else mapped(count)

    def _too_few(self, error: RteError) -> RteError:
        fewer = "a lower MIN" if self._spec.fewest_ranks else "fewer ranks with -n MIN:MAX"
        return RteError(
            f"{launch_error(self.down)}\n  The job cannot go on without them: {error.message}",
            remedy=f"List spare hosts, or allow {fewer}.",
        )


def _with_spares_moved_up(hosts: HostList, out: Collection[int], busy: Collection[int]) -> HostList:
    """A spare takes the very place of a lost host, so that the others keep their ranks."""
    shares = list(hosts.shares)
    gaps = [place for place, each in enumerate(shares) if each.node in out and each.node in busy]
    spares = [
        place for place, each in enumerate(shares) if each.node not in out and each.node not in busy
    ]
    for gap, spare in zip(gaps, spares, strict=False):
        shares[gap], shares[spare] = shares[spare], shares[gap]
    return hosts.replace(shares=tuple(shares))


def _is_crowded(job_map: JobMap) -> bool:
    loads = Counter(placed.node for placed in job_map.ranks)
    return any(count > job_map.nodes[node].slots for node, count in loads.items())
