"""A rank of the soak: work of every kind, checked, while timers kill some ranks at any instruction.

Each rank that is left prints all that it has agreed on, which must be the same on all.
"""

import random
import signal
import sys
from array import array
from contextlib import suppress

from mpi4py import MPI

RECOVERY = "in place of a turn"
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


def communicators(comm, turn, size):
    """Each has all the ranks, and so breaks with any of them."""
    reversed_ = comm.Split(0, -comm.rank).Dup()
    assert reversed_.allgather(comm.rank) == list(reversed(range(comm.size)))
    grid = comm.Create_cart([comm.size], [True])
    grid.Barrier()


def epochs(comm, turn, size):
    """A rank may wait for a neighbour that lives, and that has given up on another."""
    size, before, after = (
        min(size, 20_000),
        (comm.rank - 1) % comm.size,
        (comm.rank + 1) % comm.size,
    )
    own = MPI.Win.Allocate(size, comm=comm)
    own.Fence(MPI.MODE_NOSUCCEED)
    for step in range(turn, turn + 3):
        own.Post(comm.group.Incl([before]))
        own.Start(comm.group.Incl([after]))
        try:
            own.Put(pattern(comm.rank, step, size), after)
        finally:
            own.Complete()
        own.Wait()
        assert bytes(own) == pattern(before, step, size)
    own.Free()


def files(comm, turn, size):
    size, mode = min(size, 20_000), MPI.MODE_CREATE | MPI.MODE_RDWR | MPI.MODE_DELETE_ON_CLOSE
    file = MPI.File.Open(comm, f"turn-{turn}", mode)
    file.Write_ordered(pattern(comm.rank, turn, size))
    file.Read_at_all(comm.rank * size, seen := bytearray(size))
    file.Close()
    assert seen == pattern(comm.rank, turn, size)


def first_of(comm):
    return comm.group.Translate_ranks([0], world.group)[0]


def plan_deaths(chance):
    """Return each victim's turn, and its seconds from then on. Turns, unlike time, ignore the load.

    Two of three runs kill two ranks: at one moment, or the second in the recovery from the first.
    """
    turn, delays = chance.randrange(6), [10 ** chance.uniform(-5, -2.5) for _ in range(2)]
    first, second = chance.sample(range(world.size), 2)
    others = {}, {second: (turn, delays[0])}, {second: (RECOVERY, delays[1])}
    return {first: (turn, delays[0]), **chance.choice(others)}


def set_timer_if(turn):
    if world.rank in deaths and deaths[world.rank][0] == turn:
        signal.setitimer(signal.ITIMER_REAL, deaths.pop(world.rank)[1])


def succeeds(comm, task, *arguments):
    is_done = False
    try:
        task(comm, *arguments)
        is_done = True
    except MPI.Exception as error:
        assert error.Get_error_class() in BROKEN, error
        set_timer_if(RECOVERY)
        comm.Revoke()
    with suppress(MPI.Exception):
        return comm.Agree(is_done)
    return None


world = comm = MPI.COMM_WORLD
window = MPI.Win.Allocate(20_000, comm=world)
chance = random.Random(int(sys.argv[1]))
deaths = plan_deaths(chance)
left = world.size - len(deaths)
tasks = ring, one_way, flood, allreduce, broadcast, objects, lock, communicators, epochs, files
history, turns_after = [], 0
world.Agree(0)
while turns_after < len(tasks):
    is_whole = comm.size == left
    task = tasks[turns_after] if is_whole else chance.choice(tasks)
    set_timer_if(len(history))
    outcome = succeeds(comm, task, len(history), 20_000 if is_whole else chance.choice(SIZES))
    assert outcome or not is_whole
    turns_after += is_whole
    if not outcome:
        set_timer_if(RECOVERY)
        comm = comm.Shrink()
    history.append((outcome, *comm.group.Translate_ranks(None, world.group)))
print(world.size, left, history)
