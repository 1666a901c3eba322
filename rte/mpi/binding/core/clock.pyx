"""The one clock that Wtime and all tools read."""

from rte.mpi.binding cimport engine


def nanoseconds():
    return engine.clock()


def seconds():
    return engine.clock() / 1e9


def is_simulated():
    return engine.clock_is_simulated()


def compute(function, *arguments):
    """Do work for the program within an MPI call. A simulation replaces this, to count its time."""
    return function(*arguments)
