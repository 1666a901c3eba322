"""The time of one MPI call, for calls that are quick enough to show what a tool adds."""

import numpy as np
from mpi4py import MPI
from timing import measure

comm = MPI.COMM_WORLD
assert comm.size <= 2
rank, other = comm.rank, comm.size - 1 - comm.rank
sent, received = np.ones(1), np.zeros(1)


def ask(turns):
    for _ in range(turns):
        comm.Get_rank()


def ping_pong(turns):
    for _ in range(turns):
        if rank:
            comm.Recv(received, other)
        comm.Send(sent, other)
        if not rank:
            comm.Recv(received, other)


def exchange(turns):
    for _ in range(turns):
        MPI.Request.Waitall([comm.Irecv(received, other), comm.Isend(sent, other)])


def reduce(turns):
    for _ in range(turns):
        comm.Allreduce(sent, received)


measure("Get_rank", ask)
measure("Send and Recv", ping_pong, parts=2)
measure("Irecv, Isend and Waitall", exchange, parts=3)
measure("Allreduce", reduce)
