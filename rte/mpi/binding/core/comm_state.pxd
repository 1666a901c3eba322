from libc.stdint cimport uint64_t

from rte.mpi.binding.collective cimport Communicator, member
from rte.mpi.binding.core.handle cimport Handle
from rte.mpi.binding.core.rank_map cimport RankMap
from rte.mpi.binding.engine cimport Fault, Peer


cdef class BaseCommState:
    cdef Communicator* communicator
    cdef readonly RankMap endpoints     # this and the numbers below are those of `communicator`
    cdef readonly uint64_t context
    cdef readonly int rank, size, remote_size
    cdef readonly bint is_inter
    cdef public bint alive
    cdef object roll        # see events.pyx
    cdef object __weakref__

    cdef inline Peer* peer(self, int rank) noexcept:
        return member(self.communicator, rank)

    cpdef int next_tag(self, int kind) noexcept
    cdef Fault fault_in(self, int lane) noexcept
    cdef int check_lane(self, int lane) except -1
    cdef object failure(self, Fault fault)


cpdef BaseCommState state_of(Handle comm)
cdef int check_running() except -1
