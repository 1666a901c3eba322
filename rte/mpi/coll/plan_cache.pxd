from rte.mpi.binding.collective cimport Call
from rte.mpi.binding.core.comm_state cimport BaseCommState


cdef int add_plan_for(BaseCommState state, Call* call) except -1
