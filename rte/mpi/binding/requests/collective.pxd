cimport cython

from rte.mpi.binding.collective cimport Schedule
from rte.mpi.binding.core.comm_state cimport BaseCommState
from rte.mpi.binding.engine cimport Kernel
from rte.mpi.binding.requests.operation cimport Operation


cdef class Reducer:
    cdef Kernel kernel


@cython.final
cdef class Collective(Operation):
    cdef Schedule* schedule
    cdef readonly BaseCommState comm_state
    cdef object source, target  # each a Region, a list of them, or None
    cdef Reducer reducer
    cdef object failure

    cdef int run_as(self, str call) except -1


cdef Collective new_collective()
cdef int run(Collective prepared, str call) except -1
