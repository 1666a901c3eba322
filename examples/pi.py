"""Integrate 4 / (1 + x²) from 0 to 1, each rank taking every Nth strip.

mpirun -np 4 examples/pi.py
"""

from mpi4py import MPI

STRIPS = 1_000_000

comm = MPI.COMM_WORLD
midpoints = ((strip + 0.5) / STRIPS for strip in range(comm.rank, STRIPS, comm.size))
area = comm.reduce(sum(4 / (1 + x * x) for x in midpoints) / STRIPS)
hosts = comm.gather(MPI.Get_processor_name())
if comm.rank == 0:
    print(f"pi is {area:.10f}, by {comm.size} ranks on {', '.join(sorted(set(hosts)))}")
