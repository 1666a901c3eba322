"""A master hands small tasks to whichever worker is free: here, finding long Collatz sequences.

mpirun -np 4 examples/farm.py [TASKS]
"""

import sys

from mpi4py import MPI


def work(comm):
    while task := comm.recv(source=0):
        number, length = task["start"], 1
        while number > 1:
            number = 3 * number + 1 if number % 2 else number // 2
            length += 1
        comm.send({**task, "length": length}, dest=0)


def manage(comm, count):
    tasks = ({"start": start} for start in range(1, count + 1))
    status, longest = MPI.Status(), (0, 0)
    for worker in range(1, comm.size):
        comm.send(next(tasks, None), dest=worker)
    for _ in range(count):
        result = comm.recv(status=status)
        comm.send(next(tasks, None), dest=status.source)
        longest = max(longest, (result["length"], result["start"]))
    return longest


comm = MPI.COMM_WORLD
if comm.size < 2:
    sys.exit("This needs a master and at least one worker: use mpirun -np 2 or more.")
comm.Barrier()
if comm.rank == 0:
    began = MPI.Wtime()
    length, start = manage(comm, int(sys.argv[1]) if len(sys.argv) > 1 else 20_000)
    print(f"the longest sequence starts at {start} and has {length} numbers")
    print(f"{comm.size} ranks took {MPI.Wtime() - began:.6f} s")
else:
    work(comm)
