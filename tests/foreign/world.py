"""Prints the same as world.c, then its MPI's name. The first argument says whose MPI to import."""

import os
import sys
import time
from importlib import import_module

MPI = import_module(f"{sys.argv[1]}.MPI")

world = MPI.COMM_WORLD
neighbours = world.Split_type(MPI.COMM_TYPE_SHARED).size
total = world.allreduce(world.rank)
if "wait" in sys.argv:
    print(f"rank {world.rank} of {world.size} is process {os.getpid()}")
    time.sleep(600)
fields = world.rank, world.size, total, neighbours, 0, MPI.Get_processor_name()
sys.stdout.write(" ".join(map(str, (*fields, MPI.get_vendor()[0]))) + "\n")
if MPI.get_vendor()[0] == "MPICH" and MPI.get_vendor()[1] < (4, 2):
    time.sleep(0.5)  # see world.c
