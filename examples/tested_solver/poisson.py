"""Solve -u'' = f on (0, 1), with u = 0 at both ends, by conjugate gradients. It needs NumPy."""

import numpy as np

from rte import MPI


def own_points(comm, points):
    """Return this rank's share of the inner grid points."""
    return np.array_split(np.linspace(0, 1, points + 2)[1:-1], comm.size)[comm.rank]


def second_difference(comm, u):
    left = comm.rank - 1 if comm.rank > 0 else MPI.PROC_NULL
    right = comm.rank + 1 if comm.rank < comm.size - 1 else MPI.PROC_NULL
    padded = np.pad(u, 1)
    comm.Sendrecv(u[:1], left, recvbuf=padded[-1:], source=right)
    comm.Sendrecv(u[-1:], right, recvbuf=padded[:1], source=left)
    return 2 * u - padded[:-2] - padded[2:]


def solve(comm, f, points):
    """Return u at this rank's points."""
    residual = f(own_points(comm, points)) / (points + 1) ** 2
    u, direction = np.zeros_like(residual), residual.copy()
    square = first_square = comm.allreduce(residual @ residual)
    while square > 1e-24 * first_square:
        image = second_difference(comm, direction)
        step = square / comm.allreduce(direction @ image)
        u += step * direction
        residual -= step * image
        square, earlier = comm.allreduce(residual @ residual), square
        direction = residual + square / earlier * direction
    return u
