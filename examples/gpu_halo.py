"""Heat spreading over a square plate, on GPUs: Jacobi iteration on tiles, with a halo exchange.

    mpirun -np 4 --gpus-per-rank 1 examples/gpu_halo.py cupy|numpy [SIDE [STEPS]]

Nothing here synchronises or copies to the host. The result is the same, bit for bit, with either
library and on any number of ranks.
"""

import importlib
import sys

import numpy as np
from mpi4py import MPI

xp = importlib.import_module(sys.argv[1] if len(sys.argv) > 1 else "cupy")
side = int(sys.argv[2]) if len(sys.argv) > 2 else 1024
steps = int(sys.argv[3]) if len(sys.argv) > 3 else 500

grid = MPI.COMM_WORLD.Create_cart(MPI.Compute_dims(MPI.COMM_WORLD.size, 2))
(above, below), (left, right) = grid.Shift(0, 1), grid.Shift(1, 1)
rows, columns = (
    len(range(place, side, count)) for place, count in zip(grid.coords, grid.dims, strict=True)
)

tile = xp.zeros((rows + 2, columns + 2))  # its outermost cells are the halo
if above == MPI.PROC_NULL:
    tile[0] = 100.0


def part(row, column, height, width):
    """A rectangle of the tile, as a buffer argument."""
    return [
        tile,
        1,
        MPI.DOUBLE.Create_subarray(tile.shape, (height, width), (row, column)).Commit(),
    ]


exchange = [
    grid.Recv_init(part(0, 1, 1, columns), above),
    grid.Recv_init(part(rows + 1, 1, 1, columns), below),
    grid.Recv_init(part(1, 0, rows, 1), left),
    grid.Recv_init(part(1, columns + 1, rows, 1), right),
    grid.Send_init(part(1, 1, 1, columns), above),
    grid.Send_init(part(rows, 1, 1, columns), below),
    grid.Send_init(part(1, 1, rows, 1), left),
    grid.Send_init(part(1, columns, rows, 1), right),
]

began = MPI.Wtime()
for _ in range(steps):
    MPI.Prequest.Startall(exchange)
    MPI.Request.Waitall(exchange)
    inner = (tile[:-2, 1:-1] + tile[2:, 1:-1] + tile[1:-1, :-2] + tile[1:-1, 2:]) / 4
    tile[1:-1, 1:-1] = inner

checksum = np.zeros(1, "u8")  # a sum of integers does not depend on the order
grid.Reduce(inner.view("u8").sum().reshape(1), checksum)
if grid.rank == 0:
    print(f"checksum {checksum[0]:016x}")
    print(f"{grid.size} ranks took {MPI.Wtime() - began:.6f} s")
