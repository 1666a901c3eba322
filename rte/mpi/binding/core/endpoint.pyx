"""What the binding's modules share: peers, and the hooks of tools and simulation."""

import os

from cpython.ref cimport Py_INCREF

from rte.mpi.binding cimport engine

cdef Plugins plugins


cdef class Endpoint:
    """Endpoint(job, rank): a process that we can exchange messages with. Make one for each."""

    def __init__(self, bytes job, int rank):
        self.peer = engine.peer(int.from_bytes(job), rank)
        self.peer.owner = <void*>self
        Py_INCREF(self)  # messages may point here until the process ends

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
