"""The names that the Python expressions of ../functions.txt use."""

from rte.mpi.abi.calls import (
    attributes,
    callbacks,
    communicators,
    completion,
    datatypes,
    environment,
    failures,
    handles,
    processes,
    windows,
)
from rte.mpi.abi.calls.arguments import *
from rte.mpi.abi.calls.public import MPI
from rte.mpi.abi.pointers import *
