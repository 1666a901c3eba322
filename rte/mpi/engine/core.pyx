"""The state that the engine's modules share. core.pxd describes its structures."""

from cpython.ref cimport Py_INCREF
from libc.stdio cimport fputs, stderr
from libc.stdlib cimport abort, malloc

cdef Engine engine


cdef class Endpoint:
    """Endpoint(budget)

    A process that we can exchange messages with. ``budget`` bounds the payload that either side
    may send ahead of the other's receives, so both must give the same.
    """

    def __init__(self, int64_t budget):
        self.peer.fd = -1
        self.peer.offset = -<int64_t>sizeof(Frame)
        self.peer.credit = budget
        self.peer.refund_at = budget // 4
        self.peer.owner = <void*>self
        Py_INCREF(self)  # messages may point here until the process ends

    @property
    def gone(self):
        """Whether its connection has closed."""
        return self.peer.gone

    @property
    def descriptor(self):
        """That of its connection, or -1 if there has been none."""
        return self.peer.fd

    @property
    def is_neighbour(self):
        """Whether we reach it through shared memory."""
        return self.peer.inbox != NULL


cdef void* allocate(size_t size) noexcept nogil:
    """Memory for the engine's own records. A message cannot be dropped, so failure is fatal."""
    cdef void* memory = malloc(size)
    if memory == NULL:
        fputs("rte: out of memory for pending messages\n", stderr)
        abort()
    return memory
