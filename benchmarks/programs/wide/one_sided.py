"""One-sided calls. Each rank works on the window of the rank to its right."""

from contextlib import contextmanager
from functools import partial

import numpy as np
from mpi4py import MPI
from rows import HUGE, LARGE, MEDIUM, SMALL, check, comm, data, family, left, rank, right, space

row = family("one-sided")


def allocate(count):
    return MPI.Win.Allocate(8 * count, 8, comm=comm)


def create(count):
    return MPI.Win.Create(np.empty(count), 8, comm=comm)


@contextmanager
def window(count, make=allocate):
    """Each rank's part begins as its data."""
    win = make(count)
    win.Lock(rank)
    np.frombuffer(win.tomemory(), float)[:count] = data(rank, count)
    win.Unlock(rank)
    comm.Barrier()
    yield win
    win.Free()


@contextmanager
def fenced(win):
    win.Fence()
    yield win.Fence
    win.Fence(MPI.MODE_NOSUCCEED)


@contextmanager
def flushed(win):
    win.Lock_all()
    yield partial(win.Flush, right)
    win.Unlock_all()


def contents(win, count):
    comm.Barrier()
    win.Lock(rank)
    copy = np.frombuffer(win.tomemory(), float)[:count].copy()
    win.Unlock(rank)
    return copy


def put(epoch, make, count):
    sent = data(rank, count)
    with window(count, make) as win:
        with epoch(win) as complete:

            def step():
                win.Put(sent, right)
                complete()

            yield step
        assert np.array_equal(contents(win, count), data(left, count))


def get(epoch, make, count):
    received = space(count)
    with window(count, make) as win, epoch(win) as complete:

        def step():
            win.Get(received, right)
            complete()

        yield step
        check(step, received, data(right, count))


def adding(call, make, count):
    """`call` adds ones to the target. Fetch_and_op adds to an integer, as a counter does."""
    dtype = np.int64 if call is fetch_and_op else float
    ones, before, steps = np.ones(count, dtype), space(count).view(dtype), 0
    own, targets = data(rank, count).view(dtype), data(right, count).view(dtype)
    with window(count, make) as win:
        add = call(win, ones, before)
        with flushed(win) as complete:

            def step():
                nonlocal steps
                add()
                complete()
                steps += 1

            yield step
        assert np.array_equal(contents(win, count).view(dtype), own + steps)
    assert call is accumulate or np.array_equal(before, targets + steps - 1)


def accumulate(win, ones, before):
    return partial(win.Accumulate, ones, right)


def get_accumulate(win, ones, before):
    return partial(win.Get_accumulate, ones, before, right)


def fetch_and_op(win, ones, before):
    return partial(win.Fetch_and_op, ones, before, right)


row("Put and Fence", SMALL, LARGE, HUGE)(partial(put, fenced, allocate))
row("Get and Fence", SMALL, LARGE)(partial(get, fenced, allocate))
row("Put and Flush", SMALL, LARGE)(partial(put, flushed, allocate))
row("Get and Flush", SMALL, LARGE)(partial(get, flushed, allocate))
row("Accumulate and Flush", SMALL, MEDIUM, LARGE)(partial(adding, accumulate, allocate))
row("Get_accumulate and Flush", MEDIUM)(partial(adding, get_accumulate, allocate))
row("Fetch_and_op and Flush", SMALL)(partial(adding, fetch_and_op, allocate))
row("Put and Fence, own memory", SMALL, LARGE)(partial(put, fenced, create))
row("Get and Flush, own memory", SMALL)(partial(get, flushed, create))
row("Fetch_and_op and Flush, own memory", SMALL)(partial(adding, fetch_and_op, create))


@row("Compare_and_swap and Flush", SMALL)
def compare_and_swap(count):
    old, new = data(right, 1).view("i8"), data(rank, 1).view("i8")
    found = np.zeros(1, "i8")
    with window(count) as win:
        with flushed(win) as complete:

            def step():
                win.Compare_and_swap(new, old, found, right)
                complete()

            yield step
        assert found == new and contents(win, 1) == data(left, 1)


@row("Rget and Wait", SMALL)
def requested(count):
    received = space(count)
    with window(count) as win, flushed(win):

        def step():
            win.Rget(received, right).Wait()

        yield step
        check(step, received, data(right, count))


@row("Lock, Put and Unlock", SMALL)
def locked(count):
    sent = data(rank, count)
    with window(count) as win:

        def step():
            win.Lock(right)
            win.Put(sent, right)
            win.Unlock(right)

        yield step
        assert np.array_equal(contents(win, count), data(left, count))


@row("Post, Start, Put, Complete and Wait", SMALL, LARGE)
def general_active_target(count):
    sent, origins, targets = data(rank, count), comm.group.Incl([left]), comm.group.Incl([right])
    with window(count) as win:

        def step():
            win.Post(origins)
            win.Start(targets)
            win.Put(sent, right)
            win.Complete()
            win.Wait()

        yield step
        assert np.array_equal(contents(win, count), data(left, count))


def making(make, count):
    yield lambda: make(count).Free()
    with window(count, make) as win:
        assert np.array_equal(contents(win, count), data(rank, count))


row("Allocate and Free", MEDIUM)(partial(making, allocate))
row("Create and Free", MEDIUM)(partial(making, create))
