"""Particles that drift round a periodic line, of which each rank owns a stretch of length 1.

After each move, those that have left go to their new owners: an Alltoall of counts, which differ
every time, and an Alltoallv of records.
"""

import numpy as np
from mpi4py import MPI
from rows import comm, family, rank, size

PARTICLES, STEPS = 500, 20  # for each rank
PLACE, SPEED, NUMBER = range(3)


def initial(owner):
    random = np.random.default_rng(owner)
    numbers = owner * PARTICLES + np.arange(PARTICLES)
    places, speeds = owner + random.random(PARTICLES), random.normal(0, 0.2, PARTICLES)
    return np.column_stack([places, speeds, numbers])


def move(particles):
    particles[:, PLACE] = (particles[:, PLACE] + particles[:, SPEED]) % size


def simulate(particles):
    """Return this rank's particles in the end, and the total energy."""
    record = MPI.DOUBLE.Create_contiguous(3).Commit()
    arriving, energy = np.empty(size, int), np.empty(1)
    for _ in range(STEPS):
        move(particles)
        owners = particles[:, PLACE].astype(np.int16)
        leaving = np.bincount(owners, minlength=size)
        comm.Alltoall(leaving, arriving)
        sorted_by_owner = particles.take(owners.argsort(kind="stable"), axis=0)
        particles = np.empty((arriving.sum(), 3))
        comm.Alltoallv([sorted_by_owner, leaving, record], [particles, arriving, record])
        energy[0] = particles[:, SPEED] @ particles[:, SPEED]
        comm.Allreduce(MPI.IN_PLACE, energy)
    record.Free()
    return particles, energy[0]


@family("programs")("particle exchange")
def program():
    start = initial(rank)
    yield lambda: simulate(start.copy())
    mine, energy = simulate(start)
    everyones = np.concatenate([initial(owner) for owner in range(size)])
    for _ in range(STEPS):
        move(everyones)
    expected = everyones[everyones[:, PLACE].astype(int) == rank]
    assert np.array_equal(mine[mine[:, NUMBER].argsort()], expected)
    assert np.isclose(energy, (everyones[:, SPEED] ** 2).sum())
