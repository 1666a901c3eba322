"""Making datatypes, and moving data that they describe."""

from functools import partial

import numpy as np
from mpi4py import MPI
from rows import comm, data, family, left, rank, right, space

row = family("datatypes")
CUBE = (100, 100, 100)
SCATTERED = [place * 5 + place % 3 for place in range(1000)]
LENGTHS = [1 + place % 2 for place in range(1000)]

# How each is made, and the places of the doubles that it picks.
SHAPES = {
    "contiguous": (partial(MPI.DOUBLE.Create_contiguous, 100), lambda: np.arange(100)),
    "column of 1000²": (
        partial(MPI.DOUBLE.Create_vector, 1000, 1, 1000),
        lambda: np.arange(1000) * 1000,
    ),
    "face of 100³": (
        partial(MPI.DOUBLE.Create_subarray, CUBE, (100, 100, 1), (0, 0, 0)),
        lambda: np.arange(10_000) * 100,
    ),
    "block of 100³": (
        partial(MPI.DOUBLE.Create_subarray, CUBE, (32, 32, 32), (1, 1, 1)),
        lambda: np.ravel_multi_index(np.mgrid[1:33, 1:33, 1:33], CUBE).ravel(),
    ),
    "1000 indexed blocks": (
        partial(MPI.DOUBLE.Create_indexed, LENGTHS, SCATTERED),
        lambda: np.array(sorted(SCATTERED + [place + 1 for place in SCATTERED[1::2]])),
    ),
    "struct": (
        partial(
            MPI.Datatype.Create_struct,
            [3, 1, 2],
            [0, 32, 48],
            [MPI.DOUBLE, MPI.INT64_T, MPI.DOUBLE],
        ),
        lambda: np.array([0, 1, 2, 4, 6, 7]),
    ),
    "resized": (partial(MPI.DOUBLE.Create_resized, 0, 64), lambda: np.arange(1)),
}


def packed(datatype, cells):
    result = np.empty(datatype.size // 8)
    datatype.Pack(cells[: datatype.extent // 8], result, 0, comm)
    return result


def making(make, places):
    yield lambda: make().Commit().Free()
    datatype = make().Commit()
    assert np.array_equal(packed(datatype, data(0, 10**6)), places())
    datatype.Free()


def exchange(make, places):
    datatype, places = make().Commit(), places()
    cells = places[-1] + 1
    received = space(cells)
    sending, receiving = [data(rank, cells), 1, datatype], [received, 1, datatype]
    step = partial(comm.Sendrecv, sending, right, 0, receiving, left)
    yield step
    received.fill(-1)
    step()
    assert np.array_equal(received[places], data(left, cells)[places])
    assert np.count_nonzero(received != -1) == len(places)
    datatype.Free()


for name, shape in SHAPES.items():
    if name != "block of 100³":
        row(f"make and free, {name}")(partial(making, *shape))
for name, shape in SHAPES.items():
    if name not in ("contiguous", "resized"):
        row(f"exchange, {name}")(partial(exchange, *shape))


@row("Pack and Unpack, 512 of every second double")
def packing():
    datatype = MPI.DOUBLE.Create_vector(512, 1, 2).Commit()
    cells, between, received = data(rank, 1023), np.empty(512), space(1023)

    def step():
        datatype.Pack(cells, between, 0, comm)
        datatype.Unpack(between, 0, received, comm)

    received.fill(-1)
    yield step
    assert np.array_equal(received[::2], cells[::2]) and (received[1::2] == -1).all()
    datatype.Free()
