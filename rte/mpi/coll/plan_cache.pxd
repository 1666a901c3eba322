from libc.stdint cimport int64_t

from rte.mpi.binding.collective cimport Call
from rte.mpi.binding.core.comm_state cimport BaseCommState


cdef int64_t write_plan(BaseCommState state, Call* call) except -1
