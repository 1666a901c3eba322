from libc.stdint cimport int64_t, uint32_t, uint64_t

from .core cimport Peer, Task, Transfer
from .layout cimport Span


cdef extern from "kernels.h":
    ctypedef void (*Kernel)(void*, const void*, const void*, size_t) noexcept nogil

cdef enum Action:           # as in rte.mpi.coll.plan
    SEND, RECEIVE, COPY, REDUCE, WAIT

cdef struct Operand:
    int64_t slot
    int64_t offset          # in packed bytes

cdef struct Step:
    int64_t action
    int64_t peer
    int64_t size
    Operand target
    Operand left            # what is sent or copied
    Operand right

cdef struct Passage:        # a message, noted for tools
    int64_t time
    int64_t size
    Peer* peer
    Transfer* receive       # NULL for a send
    uint32_t serial

cdef struct Schedule:
    Task task               # first, so that a runnable Task is its Schedule
    uint64_t done
    Step* step              # the next to take
    Step* end
    Span* slots
    Transfer* transfers     # of the current round
    int64_t used
    Peer** peers
    int remote_size
    int rank
    int tag
    uint64_t context
    Kernel kernel           # NULL: Python reduces
    Schedule* next_in_python
    void* owner
    Passage* log            # has room for every step; NULL unless a tool wants it
    int64_t logged


cdef void resume(Schedule* schedule) noexcept nogil
cdef void resume_runnable() noexcept nogil
cdef Schedule* take_for_python() noexcept nogil
cdef Span operand(Schedule* schedule, Operand* place) noexcept nogil
