"""What the binding's modules share: peers, and the hooks of tools and simulation."""

import os

from rte.mpi.binding cimport engine

cdef Plugins plugins


cdef class Endpoint:
    """Endpoint(job, rank): a process that we can exchange messages with."""

    def __init__(self, bytes job, int rank):
        self.peer = engine.peer(int.from_bytes(job), rank)

    @property
    def number(self):
        """Its rank in our own job. Those of other jobs follow, in the order met."""
        return self.peer.number

    def connect(self):
        """Open the way to it ahead of any message."""
        engine.connect(self.peer)

    @property
    def gone(self):
        """Whether it has failed, or belongs to another job and has ended."""
        return self.peer.gone

    @property
    def transport(self):
        """The name of the one that reaches it."""
        return engine.transport_name(self.peer).decode()


def set_identity(bytes job, int rank, int size):
    """This comes before any Endpoint is made."""
    engine.set_identity(int.from_bytes(job), rank, size)


cdef int check_errno(int failure) except -1:
    if failure:
        raise OSError(failure, os.strerror(failure))
    return 0
