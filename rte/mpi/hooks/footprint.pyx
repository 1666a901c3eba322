"""How much of the program's data a collective moves, whatever its algorithm."""

from rte.mpi.binding cimport collective
from rte.mpi.binding.collective cimport Blocks, Call
from rte.mpi.binding.engine cimport PROC_NULL


cdef (int64_t, int64_t) bytes_in_and_out(Collective it) except *:
    """The bytes that it takes from the program's buffers, and those that it stores there."""
    cdef Call* call = &it.schedule.call
    cdef int64_t taken = size_of(&call.source), stored = size_of(&call.target), own
    cdef int rank = it.comm_state.rank
    if call.collective >= collective.NEIGHBOR_ALLGATHER:
        topology = (<object>it.comm_state).topology
        if call.collective >= collective.NEIGHBOR_ALLTOALL:
            taken = size_for(&call.source, topology.destinations)
        return taken, size_for(&call.target, topology.sources)
    if it.comm_state.is_inter or call.collective <= collective.BCAST:
        return taken, stored
    if call.collective >= collective.REDUCE:
        return taken or stored, 0 if call.collective == collective.EXSCAN and rank == 0 else stored

    # With IN_PLACE, the rank's own block stays where it is.
    if call.collective in (collective.SCATTER, collective.SCATTERV):
        return taken - (0 if call.target.count else collective.block(&call.source, rank).size), stored
    if call.source.count:
        return taken, stored
    own = collective.block(&call.target, rank).size
    if call.collective >= collective.ALLTOALL:
        return stored - own, stored - own
    return own if call.collective >= collective.ALLGATHER else 0, stored - own


cdef int64_t size_of(const Blocks* blocks) noexcept:
    cdef int64_t size = 0, index
    for index in range(blocks.count):
        size += collective.block(blocks, index).size
    return size


cdef int64_t size_for(const Blocks* blocks, tuple neighbours) except -1:
    cdef int64_t size = 0, index
    for index in range(blocks.count):
        if neighbours[index] != PROC_NULL:
            size += collective.block(blocks, index).size
    return size
