"""Which tasks start now, and where. Pure.

By priority, and then first come, first served. The first task that has to wait is the *head*. A
later one may pass it only if that cannot delay it:

- the head's start can be worked out from time limits, and by then the later task will have ended,
  or will leave it room; or
- the later task takes nothing that the head could use, whichever tasks end first.

A task that would not fit even on idle hosts holds nobody up: it waits for hosts, not for tasks.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from math import inf
from typing import NamedTuple

from rte.batch.model import Need

BACKFILL_DEPTH = 200  # jobs behind the head that are considered
_ALL_SHARES = 1 << 40


class Room(NamedTuple):
    slots: int
    gpus: int
    memory: int
    shares: int = _ALL_SHARES  # a task takes one of each of its hosts, or all if it is exclusive


Rooms = Mapping[str, Room]  # by host, in the pool's order
Placement = Mapping[str, int]  # each host's ranks


class Running(NamedTuple):
    need: Need
    placement: Placement
    deadline: float  # inf without a time limit


class Waiting(NamedTuple):
    key: int  # the caller's name for them
    need: Need
    tasks: int  # how many of them may start


def schedule(
    pool: Rooms, running: Sequence[Running], waiting: Iterable[Waiting], now: float
) -> Iterator[tuple[int, Placement]]:
    """Yield a key and a placement for each task that is to start."""
    running = list(running)
    free = remaining(pool, running)
    head: _Head | None = None
    passed = 0
    for key, need, tasks in waiting:
        passed += head is not None
        if passed > BACKFILL_DEPTH or not any(room.slots > 0 for room in free.values()):
            return
        for _ in range(tasks):
            deadline = now + (need.seconds or inf)
            placement = head.admit(need, deadline, free) if head else place(need, free)
            if placement is None:
                if head is None and place(need, pool):
                    head = _Head(need, pool, running)
                break
            running.append(Running(need, placement, deadline))
            free = remaining(free, running[-1:])
            yield key, placement


def place(need: Need, rooms: Rooms) -> Placement | None:
    """Use as few hosts as will do, or spread evenly over as many as were asked for."""
    fits = _capacities(need, rooms)
    if (need.nodes or 1) == 1 and (whole := [host for host in fits if fits[host] == need.ranks]):
        return {min(whole, key=rooms.__getitem__): need.ranks}  # large rooms stay for large jobs
    roomiest = sorted(fits, key=lambda host: -fits[host])[: need.nodes]
    if len(roomiest) < (need.nodes or 1) or sum(fits[host] for host in roomiest) < need.ranks:
        return None
    counts, left = {}, need.ranks
    for position, host in enumerate(reversed(roomiest) if need.nodes else roomiest):
        counts[host] = min(fits[host], left // (need.nodes - position) if need.nodes else left)
        left -= counts[host]
    return {host: counts[host] for host in rooms if counts.get(host)}


def _capacities(need: Need, rooms: Rooms) -> dict[str, int]:
    """Return how many of a task's ranks fit on each host that can take any."""
    fixed, each = _taken(need, 0), (need.cpus, need.gpus, need.memory, 0)
    fits = {}
    for host, room in rooms.items():
        if host in need.exclude or (need.hosts and host not in need.hosts):
            continue
        count = min(need.ranks, need.ranks_per_host or need.ranks)
        for have, once, per_rank in zip(room, fixed, each, strict=True):
            if per_rank:
                count = min(count, (have - once) // per_rank)
            elif once and have < once:
                count = 0
        if count > 0:
            fits[host] = count
    return fits


def remaining(rooms: Rooms, running: Iterable[Running], sign: int = 1) -> dict[str, Room]:
    """Take away what tasks hold; with a `sign` of -1, give it back."""
    left = dict(rooms)
    for need, placement, _ in running:
        for host in placement.keys() & left.keys():
            pairs = zip(left[host], _taken(need, placement[host]), strict=True)
            left[host] = Room(*(have - sign * taken for have, taken in pairs))
    return left


def shortage(need: Need, rooms: Rooms) -> str | None:
    """Name what keeps a task from fitting."""
    anyhow = need.replace(nodes=None, ranks_per_host=None, exclusive=False)
    trials = {
        "slots": anyhow.replace(gpus=0, host_gpus=0, memory=0, host_memory=0),
        "GPUs": anyhow.replace(memory=0, host_memory=0),
        "memory": anyhow,
        "hosts": need,
    }
    return next((name for name, trial in trials.items() if not place(trial, rooms)), None)


def _taken(need: Need, ranks: int) -> Room:
    """Return what a task takes of a host that has so many of its ranks."""
    shares = _ALL_SHARES if need.exclusive else 1
    return Room(
        ranks * need.cpus, ranks * need.gpus + need.host_gpus, need.memory_for(ranks), shares
    )


class _Head:
    def __init__(self, need: Need, pool: Rooms, running: Sequence[Running]) -> None:
        self._need = need
        self._pool = pool
        self._start = inf  # at the latest
        self._then = remaining(pool, running)  # what will be free at that time
        for deadline, ending in groupby(sorted(running, key=lambda r: r[2]), lambda r: r[2]):
            self._start, self._then = deadline, remaining(self._then, ending, -1)
            if place(need, self._then):
                break

    def admit(self, need: Need, deadline: float, free: Rooms) -> Placement | None:
        """Place a later task, if that does the head no harm."""
        placement = place(need, free) if self._start < inf else None
        if placement and deadline <= self._start:
            return placement
        for trial in (placement, place(need, self._spare(free))):
            if trial and place(
                self._need, then := remaining(self._then, [Running(need, trial, 0)])
            ):
                self._then = then
                return trial
        return None

    def _spare(self, free: Rooms) -> Rooms:
        """Return what is free beyond the most that the head could ever take of each host."""
        most = _capacities(self._need, self._pool)
        return remaining(free, [Running(self._need, most, inf)])
