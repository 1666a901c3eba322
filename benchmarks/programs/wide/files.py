"""Collective I/O, into the page cache. A size is that of the whole file."""

from contextlib import contextmanager
from functools import partial

import numpy as np
from mpi4py import MPI
from rows import HUGE, LARGE, MIB, SMALL, check, comm, data, family, rank, size, space

row = family("I/O")
NAME = "rows.dat"
RUN = 16  # doubles in a row of a rank's columns


def create():
    return MPI.File.Open(comm, NAME, MPI.MODE_RDWR | MPI.MODE_CREATE)


@contextmanager
def holding(expected):
    """Open a new file, which must in the end hold what is expected."""
    if rank == 0:
        open(NAME, "w").close()
    comm.Barrier()
    file = create()
    yield file
    file.Close()
    comm.Barrier()
    assert rank or np.array_equal(np.fromfile(NAME), expected())


@contextmanager
def in_blocks(count):
    block = max(count // size, 1)
    with holding(lambda: np.concatenate([data(each, block) for each in range(size)])) as file:
        yield file, 8 * block * rank, block


@contextmanager
def in_columns(count):
    rows = count // size // RUN
    block = rows * RUN

    def expected():
        return np.hstack([data(each, block).reshape(rows, RUN) for each in range(size)]).ravel()

    columns = MPI.DOUBLE.Create_subarray((rows, RUN * size), (rows, RUN), (0, RUN * rank)).Commit()
    with holding(expected) as file:
        file.Set_view(0, MPI.DOUBLE, columns)
        yield file, 0, block
    columns.Free()


def write(layout, count):
    with layout(count) as (file, offset, block):
        yield partial(file.Write_at_all, offset, data(rank, block))


def read(layout, count):
    with layout(count) as (file, offset, block):
        file.Write_at_all(offset, data(rank, block))
        comm.Barrier()
        step = partial(file.Read_at_all, offset, space(block))
        yield step
        check(step, space(block), data(rank, block))


row("Write_at_all", SMALL, LARGE, HUGE)(partial(write, in_blocks))
row("Read_at_all", SMALL, LARGE, HUGE)(partial(read, in_blocks))
row("Write_at_all of columns", LARGE, 4 * MIB)(partial(write, in_columns))
row("Read_at_all of columns", LARGE, 4 * MIB)(partial(read, in_columns))


@row("Iwrite_at_all", LARGE)
def nonblocking(count):
    with in_blocks(count) as (file, offset, block):
        sent = data(rank, block)
        yield lambda: file.Iwrite_at_all(offset, sent).Wait()


@row("Seek_shared and Write_ordered", SMALL)
def ordered(count):
    with in_blocks(count) as (file, _, block):
        sent = data(rank, block)

        def step():
            file.Seek_shared(0)
            file.Write_ordered(sent)

        yield step


@row("Open, Write_at_all and Close", SMALL)
def whole_life(count):
    with in_blocks(count) as (_, offset, block):
        sent = data(rank, block)

        def step():
            file = create()
            file.Write_at_all(offset, sent)
            file.Close()

        yield step
