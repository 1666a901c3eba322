"""Which process takes which place in a topology, so that few edges cross between hosts.

Each function gets the host of each old rank, and returns the old rank that is to have each new one.
All ranks work it out alike. They keep their order unless another is better.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from heapq import heappop, heappush
from itertools import count, product

from rte.mpi.context.topology import Grid, Numbers

Edge = tuple[int, int, int]  # its two ends and its weight
_Hosts = Sequence[Hashable]


def for_grid(dims: Numbers, periods: Numbers, hosts: _Hosts) -> list[int]:
    """Recursive coordinate bisection: half of the hosts get one end of the longest axis."""
    points = list(product(*map(range, dims)))

    def bisect(places: list[int], sizes: list[int]) -> list[list[int]]:
        if len(sizes) == 1:
            return [places]
        lengths = [len(set(axis)) for axis in zip(*(points[each] for each in places), strict=True)]
        axis, half = lengths.index(max(lengths)), len(sizes) // 2
        places, cut = sorted(places, key=lambda each: points[each][axis]), sum(sizes[:half])
        return bisect(places[:cut], sizes[:half]) + bisect(places[cut:], sizes[half:])

    everyone = range(len(hosts))
    edges = [
        (place, other, 1)
        for place in everyone
        for other in Grid(dims, periods, place).destinations
        if other >= 0
    ]
    return _order(bisect(list(everyone), list(Counter(hosts).values())), edges, hosts)


def for_graph(edges: Sequence[Edge], hosts: _Hosts) -> list[int]:
    """Greedy graph growing: each host in turn takes the place that adds least to its cut."""
    links: list[defaultdict[int, int]] = [defaultdict(int) for _ in hosts]
    for tail, head, weight in edges:
        if tail != head:
            links[tail][head] += weight
            links[head][tail] += weight
    free = {place: sum(each.values()) for place, each in enumerate(links)}
    return _order([_grow(size, links, free) for size in Counter(hosts).values()], edges, hosts)


def _grow(size: int, links: Sequence[dict[int, int]], free: dict[int, int]) -> list[int]:
    """Take so many of the `free` places, which each have the weight of their links to the rest."""
    part: list[int] = []
    inward: Counter[int] = Counter()
    frontier: list[tuple[int, int, int]] = []  # cost, turn and place; costs only ever fall
    turns = count()
    while len(part) < size:
        place = heappop(frontier)[-1] if frontier else min(free, key=free.__getitem__)
        if free.pop(place, None) is None:
            continue
        part.append(place)
        for other, weight in links[place].items():
            if other in free:
                free[other] -= weight
                inward[other] += weight
                heappush(frontier, (free[other] - inward[other], next(turns), other))
    return part


def _order(parts: list[list[int]], edges: Iterable[Edge], hosts: _Hosts) -> list[int]:
    """`parts` has the places of each host, in the order in which the hosts first appear."""
    places = {host: iter(sorted(part)) for host, part in zip(Counter(hosts), parts, strict=True)}
    order = [0] * len(hosts)
    for rank, host in enumerate(hosts):
        order[next(places[host])] = rank
    saving = sum(
        weight * ((hosts[tail] != hosts[head]) - (hosts[order[tail]] != hosts[order[head]]))
        for tail, head, weight in edges
    )
    return order if saving > 0 else list(range(len(hosts)))
