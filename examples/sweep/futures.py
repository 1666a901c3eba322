"""The sweep of run.sh, as calls of a function.

python futures.py          on the embedded queue
python futures.py slurm    on Slurm
"""

import sys

import rte

STRIPS = 10_000


def mean_of_power(power):
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    midpoints = ((strip + 0.5) / STRIPS for strip in range(comm.rank, STRIPS, comm.size))
    return comm.reduce(sum(x**power for x in midpoints) / STRIPS)


scheduler = sys.argv[1] if sys.argv[1:] else "local"
with rte.Executor(np=2, time="5m", throttle=3, on=scheduler) as executor:
    points = list(executor.map(mean_of_power, range(1, 5)))  # each has its ranks' values

total, ranks = sum(point[0] for point in points), sum(map(len, points))
print(f"{len(points)} points by {ranks} ranks sum to {total:.6f}")
