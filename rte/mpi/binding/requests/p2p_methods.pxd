from rte.mpi.binding.core.handle cimport Handle


cdef class PointToPoint(Handle):
    pass
