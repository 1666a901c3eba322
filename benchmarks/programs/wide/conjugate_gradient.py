"""Conjugate gradients on a sparse matrix, of which each rank has a band of rows.

A product needs entries of the vector from other ranks. The solver finds out which, makes a graph of
those ranks, and then fetches them by Neighbor_alltoallv. An iteration also has two Allreduces.
"""

import numpy as np
from mpi4py import MPI
from rows import comm, family, rank, size

ROWS = 1000  # for each rank
OFFSETS = np.array([0, -1, 1, -40, 40, -333, 333])  # the diagonals, which wrap round
WEIGHTS = np.array([7.0, -1, -1, -1, -1, -1, -1])
TOLERANCE = 1e-10


class Matrix:
    def __init__(self, columns, values):
        """Both have a row for each of the matrix's, with its entries that are not zero."""
        needed = np.unique(columns[columns // ROWS != rank])
        wanted = comm.alltoall([needed[needed // ROWS == owner] % ROWS for owner in range(size)])
        sources, self.incoming = np.unique(needed // ROWS, return_counts=True)
        targets = [target for target in range(size) if len(wanted[target])]
        self.graph = comm.Create_dist_graph_adjacent(sources.tolist(), targets)
        self.outgoing = [len(wanted[target]) for target in targets]
        self.shared = np.concatenate(wanted)
        remote = ROWS + needed.searchsorted(columns)
        self.columns = np.where(columns // ROWS == rank, columns % ROWS, remote)
        self.values, self.extended = values, np.empty(ROWS + len(needed))

    def __matmul__(self, vector):
        self.extended[:ROWS] = vector
        self.graph.Neighbor_alltoallv(
            [vector[self.shared], self.outgoing], [self.extended[ROWS:], self.incoming]
        )
        return np.einsum("ij,ij->i", self.values, self.extended[self.columns])


def dot(first, second):
    total = np.array([first @ second])
    comm.Allreduce(MPI.IN_PLACE, total)
    return total[0]


def solve(columns, values, known):
    matrix = Matrix(columns, values)
    solution, residual, direction = np.zeros(ROWS), known.copy(), known.copy()
    error = dot(residual, residual)
    while error > TOLERANCE**2:
        product = matrix @ direction
        distance = error / dot(direction, product)
        solution += distance * direction
        residual -= distance * product
        before, error = error, dot(residual, residual)
        direction = residual + error / before * direction
    matrix.graph.Free()
    return solution


@family("programs")("sparse conjugate gradient")
def program():
    mine = rank * ROWS + np.arange(ROWS)
    columns = (mine[:, None] + OFFSETS) % (size * ROWS)
    values = np.tile(WEIGHTS, (ROWS, 1))
    answer = np.random.default_rng(0).random(size * ROWS)
    known = answer[columns] @ WEIGHTS
    yield lambda: solve(columns, values, known)
    assert np.allclose(solve(columns, values, known), answer[mine])
