"""A rank of the soak: work of every kind, checked, while timers kill some ranks at any instruction.

Each rank that is left prints all that it has agreed on, which must be the same on all.
"""

import random
import signal
import sys
import time
from array import array
from contextlib import suppress

from mpi4py import MPI

WINDOW = 0.03  # seconds within which the kills come
BROKEN = MPI.ERR_PROC_FAILED, MPI.ERR_PROC_FAILED_PENDING, MPI.ERR_REVOKED
SIZES = 8, 20_000, 200_000, 2_000_000


def pattern(rank, turn, size):
    return bytes([(7 * rank + turn) % 251]) * size


def ring(comm, turn, size):
    source, arrived = (comm.rank - 1) % comm.size, bytearray(size)
    comm.Sendrecv(pattern(comm.rank, turn, size), (comm.rank + 1) % comm.size, 0, arrived, source)
    assert arrived == pattern(source, turn, size)


def one_way(comm, turn, size):
    """The sender of a large one helps to copy it."""
    if comm.rank % 2:
        comm.Recv(arrived := bytearray(size), comm.rank - 1)
        assert arrived == pattern(0, turn, size)
    elif comm.rank + 1 < comm.size:
        comm.Send(pattern(0, turn, size), comm.rank + 1)


def flood(comm, turn, _):
    """All write to one inbox."""
    if comm.rank:
        for _ in range(12):
            comm.Send(pattern(comm.rank, turn, 30_000), 0, 1)
        return
    arrived, status = bytearray(30_000), MPI.Status()
    for _ in range(12 * (comm.size - 1)):
        comm.Irecv(arrived, MPI.ANY_SOURCE, 1).Wait(status)
        assert arrived == pattern(status.source, turn, 30_000)


def allreduce(comm, turn, size):
    values = array("q", [turn]) * (min(size, 200_000) // 8)
    comm.Allreduce(MPI.IN_PLACE, values)
    assert values == array("q", [turn * comm.size]) * len(values)


def broadcast(comm, turn, size):
    data = bytearray(size if comm.rank != turn % comm.size else pattern(0, turn, size))
    comm.Ibcast(data, turn % comm.size).Wait()
    assert data == pattern(0, turn, size)


def objects(comm, turn, size):
    size = min(size, 100_000)
    gathered = comm.allgather(pattern(comm.rank, turn, size))
    assert gathered == [pattern(rank, turn, size) for rank in range(comm.size)]


def lock(comm, turn, size):
    """The window spans the dead too."""
    target, size = first_of(comm), min(size, 20_000)
    window.Lock(target)
    try:
        window.Put(pattern(comm.rank, turn, size), target)
        window.Flush(target)
        window.Get(seen := bytearray(size), target)
    finally:
        window.Unlock(target)
    assert seen == pattern(comm.rank, turn, size)


def first_of(comm):
    return comm.group.Translate_ranks([0], world.group)[0]


def set_timers(chance):
    """Two of three runs kill two ranks, and half of those at one moment."""
    start = world.bcast(time.monotonic())
    victims = chance.sample(range(world.size), chance.choice((1, 2, 2)))
    moments = [chance.uniform(0, WINDOW)] * 2
    moments[1] += chance.choice((0, chance.uniform(0, WINDOW / 4)))
    world.Agree(0)
    if world.rank in victims:
        due = start + moments[victims.index(world.rank)]
        signal.setitimer(signal.ITIMER_REAL, max(due - time.monotonic(), 1e-6))
    return len(victims)


def succeeds(comm, task, *arguments):
    is_done = False
    try:
        task(comm, *arguments)
        is_done = True
    except MPI.Exception as error:
        assert error.Get_error_class() in BROKEN, error
        comm.Revoke()
    with suppress(MPI.Exception):
        return comm.Agree(is_done)
    return None


world = comm = MPI.COMM_WORLD
window = MPI.Win.Allocate(20_000, comm=world)
chance = random.Random(int(sys.argv[1]))
left = world.size - set_timers(chance)
tasks = ring, one_way, flood, allreduce, broadcast, objects, lock
history, turns_after = [], 0
while turns_after < len(tasks):
    is_whole = comm.size == left
    task = tasks[turns_after] if is_whole else chance.choice(tasks)
    outcome = succeeds(comm, task, len(history), 20_000 if is_whole else chance.choice(SIZES))
    assert outcome or not is_whole
    turns_after += is_whole
    if not outcome:
        comm = comm.Shrink()
    history.append((outcome, *comm.group.Translate_ranks(None, world.group)))
print(world.size, left, history)
