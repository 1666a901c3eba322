"""Other traffic between two ranks: streams of small messages, objects, and strided data."""

import numpy as np
from mpi4py import MPI
from timing import measure

WINDOW = 64

comm = MPI.COMM_WORLD
assert comm.size == 2
other = 1 - comm.rank


def message_rate():
    cells = np.arange(WINDOW, dtype=float) * other
    slots, go_on = list(cells.reshape(WINDOW, 1)), np.zeros(1)
    start, answer = (comm.Irecv, comm.Send) if comm.rank else (comm.Isend, comm.Recv)

    def work(turns):
        for _ in range(turns):
            MPI.Request.Waitall([start(slot, other) for slot in slots])
            answer(go_on, other)

    measure(f"a message, in windows of {WINDOW}", work, parts=WINDOW)
    assert (cells == np.arange(WINDOW)).all()


def objects(name, parcel):
    def work(turns):
        for _ in range(turns):
            if comm.rank:
                comm.send(comm.recv(source=0), 0)
            else:
                comm.send(parcel, 1)
                returned[0] = comm.recv(source=1)

    returned = [parcel]
    measure(f"send of {name}", work, parts=2)
    assert np.all(returned[0] == parcel)


def strided(name, shape, datatype):
    """Each rank's first layer along the last axis goes to the other's last."""
    grid = np.full(shape, float(comm.rank))
    cells = grid.reshape(-1)
    first, last = [cells, 1, datatype.Commit()], [cells[shape[-1] - 1 :], 1, datatype]

    def work(turns):
        for _ in range(turns):
            comm.Sendrecv(first, other, 0, last, other)

    measure(f"exchange of {name}", work)
    assert (grid[..., -1] == other).all() and (grid[..., :-1] == comm.rank).all()


message_rate()
objects("a small dict", {"step": 7, "loss": 0.25, "name": "worker"})
objects("an 8 MiB array", np.arange(1 << 20, dtype=float))
strided("a column of 1000²", (1000, 1000), MPI.DOUBLE.Create_vector(1000, 1, 1000))
cube = (100, 100, 100)
strided("a face of 100³", cube, MPI.DOUBLE.Create_subarray(cube, (100, 100, 1), (0, 0, 0)))
