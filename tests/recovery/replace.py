"""A rank of the soak that keeps its communicator at four ranks, by Spawn, while timers kill some.

The victims die within Shrink, Spawn, Init, Merge or Split. Each of the last four prints its place.
"""

import os
import random
import signal
import sys

SIZE, ROUNDS = 4, 3
SEED, ATTEMPT = map(int, (*sys.argv[1:], 0)[:2])


def maybe_die(probability, *key):
    """The longest delays outlast a Spawn."""
    chance = random.Random(str((SEED, os.environ["PMI_RANK"], ATTEMPT, *key)))
    if chance.random() < probability:
        signal.setitimer(signal.ITIMER_REAL, 10 ** chance.uniform(-4, -0.5))


if ATTEMPT:
    import rte.mpi.api  # noqa: F401, so that the timer runs during Init

    maybe_die(0.3)

from mpi4py import MPI  # noqa: E402

BROKEN = MPI.ERR_PROC_FAILED, MPI.ERR_REVOKED


def attempt(call, *arguments):
    try:
        return call(*arguments)
    except MPI.Exception as error:
        assert error.Get_error_class() in BROKEN, error
        return None


def merge(inter, is_child):
    """Return a communicator of both groups, or None, alike in all that live."""
    merged = attempt(inter.Merge, is_child)
    if is_child and not merged:  # the parents may have given up on it, and then do not Agree
        signal.raise_signal(signal.SIGKILL)
    ordered = merged and attempt(merged.Split, 0, merged.rank)
    if merged and not ordered:
        merged.Revoke()
    # Each group hears the other's flag, and then its own as well.
    theirs = attempt(inter.Agree, bool(ordered))
    both = attempt(inter.Agree, bool(ordered and theirs))
    return ordered if both and theirs else None


def refill(comm, attempts):
    while (comm := comm.Shrink()).size < SIZE:
        attempts += 1
        words = [__file__, str(SEED), str(attempts)]
        inter = attempt(comm.Spawn, sys.executable, words, SIZE - comm.size)
        if attempt(comm.Agree, bool(inter)):
            comm = merge(inter, is_child=False) or comm
        elif inter:
            inter.Revoke()
    return comm, attempts


def work(comm, *values):
    agreed = attempt(comm.allreduce, values, lambda a, b: tuple(map(max, a, b)))
    if not agreed:
        comm.Revoke()
    return agreed if attempt(comm.Agree, bool(agreed)) else None


comm, turn, attempts = MPI.COMM_WORLD, 0, ATTEMPT
if parent := MPI.Comm.Get_parent():
    if not (comm := merge(parent, is_child=True)):
        signal.setitimer(signal.ITIMER_REAL, 0)
        sys.exit()
else:
    comm.Agree(0)
is_immortal = not parent and comm.rank == SEED % SIZE
while True:
    comm, attempts = refill(comm, attempts)
    if turn >= ROUNDS:
        signal.setitimer(signal.ITIMER_REAL, 0)
    if agreed := work(comm, turn + 1, attempts, turn < ROUNDS):
        turn, attempts, has_timers = agreed
        if not has_timers:
            break
        if turn < ROUNDS and not is_immortal:
            maybe_die(0.5, turn)
        if turn < ROUNDS and comm.rank == (SEED + turn) % SIZE and not is_immortal:
            signal.raise_signal(signal.SIGKILL)
print(comm.rank, "of", comm.size)
