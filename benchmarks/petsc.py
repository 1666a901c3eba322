"""Time a PETSc solve on rte's C library and on MPICH: the same binaries, from `.ci/peers`.

Conjugate gradients on a Laplacian. The small grid is mostly messages, and the large one computing.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import rte

CONDA = Path(__file__).resolve().parents[1] / ".venv-peers/conda/bin"
GRIDS = {32: 300, 128: 10, 256: 2}  # points a side, and solves in one timing
RUNS = 5


def solve() -> None:
    import numpy as np
    from petsc4py import PETSc

    for side, solves in GRIDS.items():
        matrix = PETSc.Mat().createAIJ((side * side,) * 2, nnz=(5, 2))
        for row in range(*matrix.getOwnershipRange()):
            across = [row - 1] * (row % side > 0) + [row + 1] * (row % side < side - 1)
            others = [each for each in (row - side, row + side, *across) if 0 <= each < side * side]
            matrix.setValues(row, [row, *others], np.array([4.0] + [-1.0] * len(others)))
        matrix.assemble()
        solution, load = matrix.createVecs()
        load.set(1)
        solver = PETSc.KSP().create()
        solver.setOperators(matrix)
        solver.setType("cg")
        solver.pc.setType("jacobi")
        solver.solve(load, solution)
        began = PETSc.Log.getTime()
        for _ in range(solves):
            solver.solve(load, solution)
        assert solver.is_converged
        PETSc.Sys.Print((PETSc.Log.getTime() - began) / solves)


def compare(ranks: str) -> None:
    python = CONDA / "python"
    launchers = {
        "rte": [python, "-m", "rte.cli.mpirun", "--mpi", "rte"],
        "MPICH": [CONDA / "mpiexec.hydra", "-bind-to", "core"],
    }
    times: dict[str, list[list[float]]] = {name: [] for name in launchers}
    with tempfile.TemporaryDirectory() as packages:
        Path(packages, "rte").symlink_to(rte.__path__[0])
        env = os.environ | {"PYTHONPATH": packages, "OMP_NUM_THREADS": "1"}
        for _ in range(RUNS):
            for name, launcher in launchers.items():
                command = [*launcher, "-n", ranks, python, Path(__file__).resolve(), "solve"]
                output = subprocess.check_output(command, env=env, cwd=packages)
                times[name].append(list(map(float, output.split())))
    print(f"Milliseconds a solve on {ranks} ranks, the median of {RUNS} runs")
    for index, side in enumerate(GRIDS):
        medians = {name: statistics.median(run[index] for run in times[name]) for name in times}
        print(f"{side} x {side}:", *(f"{name} {1e3 * each:.3g}" for name, each in medians.items()))


if __name__ == "__main__":
    if sys.argv[1:] == ["solve"]:
        solve()
    else:
        compare(sys.argv[1] if sys.argv[1:] else "2")
