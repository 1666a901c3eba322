"""Each collective in each of its forms. A size is that of the larger buffer."""

from functools import cache, partial
from itertools import cycle

from collective_calls import CALLS, IRREGULAR, NEIGHBOURLY, REGULAR, WHOLE, neighbours_of
from rows import HUGE, LARGE, MEDIUM, SMALL, check, comm, family, rank, size

VARIANTS = 1000  # too many sets of counts for a cache to be worth it
COMMON = ["Bcast", "Allreduce", "Allgather", "Alltoall", "Alltoallv"]
ALSO_HUGE = [*COMMON, "Reduce", "Gather", "Scatter", "Reduce_scatter_block"]
CHANGING = ["Bcast", "Allreduce", "Allgather", *IRREGULAR, "Neighbor_alltoallv"]


@cache
def ring():
    return comm.Create_dist_graph_adjacent(neighbours_of(rank), neighbours_of(rank))


def method(name):
    return getattr(ring() if "eighbor" in name else comm, name)


def block(name, count):
    if name in WHOLE:
        return count
    return max(count // (len(neighbours_of(rank)) if name in NEIGHBOURLY else size), 1)


def steady(name, count):
    length = block(name, count)
    return CALLS[name](lambda source, target: length)


def blocking(name, count=0):
    arguments, received, expected = steady(name, count)
    step = partial(method(name), *arguments)
    yield step
    check(step, received, *expected)


def nonblocking(name, count=0):
    arguments, received, expected = steady(name, count)
    start = partial(method(f"I{name.lower()}"), *arguments)

    def step():
        start().Wait()

    yield step
    check(step, received, *expected)


def persistent(name, count=0):
    arguments, received, expected = steady(name, count)
    request = method(f"{name}_init")(*arguments)

    def step():
        request.Start()
        request.Wait()

    yield step
    check(step, received, *expected)
    request.Free()


def changing(name, count):
    most, collective = block(name, count), method(name)

    def counts(turn, source, target):
        pair = 0 if name in REGULAR else source * size + target
        return 1 + (turn * 7919 + pair * 104_729) ** 2 % 1_000_003 % most

    variants = [CALLS[name](partial(counts, turn)) for turn in range(VARIANTS)]
    turns = cycle([arguments for arguments, _, _ in variants])
    yield lambda: collective(*next(turns))
    for arguments, received, expected in variants[:3]:
        check(partial(collective, *arguments), received, *expected)


def add(group, title, form, name, *sizes):
    family(group)(title, *([] if name == "Barrier" else sizes))(partial(form, name))


for name in ["Barrier", *REGULAR, *IRREGULAR]:
    group = "v and w forms" if name in IRREGULAR else "collectives"
    add(group, name, blocking, name, SMALL, MEDIUM, LARGE, *[HUGE] * (name in ALSO_HUGE))
for name in CHANGING:
    add("changing counts", f"{name} up to", changing, name, MEDIUM, *[LARGE] * (name in COMMON))
for group, form, title in (
    ("nonblocking", nonblocking, lambda name: f"I{name.lower()}"),
    ("persistent", persistent, lambda name: f"{name}_init"),
):
    for name in CALLS:
        add(group, title(name), form, name, SMALL, *[LARGE] * (name in COMMON))
for name in NEIGHBOURLY:
    add("neighbourhood", name, blocking, name, SMALL, LARGE)
