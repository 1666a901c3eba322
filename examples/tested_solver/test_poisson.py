"""Tests of a parallel solver.

pytest examples/tested_solver              # each test on each of its numbers of ranks
mpirun -n 3 pytest examples/tested_solver  # those that are for three ranks
"""

import numpy as np
import poisson
import pytest

from rte import MPI

comm = MPI.COMM_WORLD


@pytest.mark.ranks(1, 3)
@pytest.mark.parametrize("points", [10, 101])
def test_a_parabola_is_exact(points):
    x = poisson.own_points(comm, points)
    assert poisson.solve(comm, np.ones_like, points) == pytest.approx(x * (1 - x) / 2)


@pytest.mark.ranks(3)
def test_the_error_falls_with_the_square_of_the_spacing():
    def error(points):
        u = poisson.solve(comm, lambda x: np.pi**2 * np.sin(np.pi * x), points)
        exact = np.sin(np.pi * poisson.own_points(comm, points))
        return comm.allreduce(np.abs(u - exact).max(), MPI.MAX)

    assert error(31) / error(63) == pytest.approx(4, rel=0.01)
