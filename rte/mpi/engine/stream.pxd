from libc.stdint cimport int64_t

from .core cimport Peer, Transfer


cdef struct Link:  # a connection. Two peers that dial each other at once have two.
    int fd
    bint awaits_room
    Peer* peer
    Link* next

cdef enum:
    MOST_READY = 32

cdef int links


cdef bint connect(Peer* peer, int fd) noexcept nogil
cdef bint write(Peer* peer, Transfer* transfer) noexcept nogil
cdef int list_ready(Link** ready) noexcept nogil
cdef int64_t read(Link* link, char* target, int64_t size) noexcept nogil
