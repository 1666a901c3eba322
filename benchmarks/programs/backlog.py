"""Print the cost of receiving among many pending messages, and of waiting."""

import time

from mpi4py import MPI

comm = MPI.COMM_WORLD
data = bytearray(8)


def receive_among(pending):
    if comm.rank == 1:
        for tag in range(pending):
            comm.Send(data, 0, tag)
    comm.Barrier()
    began = MPI.Wtime()
    if comm.rank == 0:
        for tag in reversed(range(pending)):  # the worst order for a list
            comm.Recv(data, 1, tag)
    return comm.bcast((MPI.Wtime() - began) / pending)


costs = {pending: min(receive_among(pending) for _ in range(5)) for pending in (1000, 100_000)}
before = time.process_time()
time.sleep(3 * comm.rank)
comm.Barrier()
if comm.rank == 0:
    for pending, cost in costs.items():
        print(f"A receive among {pending} pending messages takes {cost * 1e6:.2f} µs.")
    print(f"A rank that waits for 3 s uses {(time.process_time() - before) / 3:.2%} of a core.")
