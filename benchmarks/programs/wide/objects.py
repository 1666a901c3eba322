"""Python objects: a small dict, a number, or a NumPy array of the given size in all."""

from functools import partial

import numpy as np
from rows import HUGE, LARGE, comm, data, family, left, rank, right, size

row = family("objects")
EVERYONE = range(size)


def everyones(parcel):
    return [parcel(each) for each in EVERYONE]


# Given each rank's parcel, the arguments and the result.
MOVES = {
    "sendrecv": lambda parcel: ((parcel(rank), right), parcel(left)),
    "bcast": lambda parcel: ((parcel(rank),), parcel(0)),
    "gather": lambda parcel: ((parcel(rank),), None if rank else everyones(parcel)),
    "scatter": lambda parcel: ((everyones(parcel),), parcel(rank)),
    "allgather": lambda parcel: ((parcel(rank),), everyones(parcel)),
    "alltoall": lambda parcel: (([parcel(rank)] * size,), everyones(parcel)),
}
SUMS = {
    "reduce": None if rank else EVERYONE,
    "allreduce": EVERYONE,
    "scan": range(rank + 1),
    "exscan": range(rank),
}


def calling(name, arguments, expected):
    step = partial(getattr(comm, name), *arguments)
    yield step
    assert np.array_equal(step(), expected)


def move_dict(name):
    yield from calling(name, *MOVES[name](lambda owner: {"step": owner, "loss": 0.25, "name": "a"}))


def move_array(name, count):
    block = count if name in ("sendrecv", "bcast") else count // size
    yield from calling(name, *MOVES[name](lambda owner: data(owner, block)))


def add_up(name, parcel):
    yield from calling(name, [parcel(rank)], sum(map(parcel, SUMS[name])) if SUMS[name] else None)


for name in MOVES:
    row(f"{name} of a dict")(partial(move_dict, name))
    sizes = (LARGE, HUGE) if name == "bcast" else (LARGE,)
    row(f"{name} of arrays", *sizes)(partial(move_array, name))
for name in SUMS:
    row(f"{name} of a number")(partial(add_up, name, float))


@row("allreduce of arrays", LARGE)
def add_arrays(count):
    yield from add_up("allreduce", lambda owner: data(owner, count))
