from rte.mpi.binding.core.handle cimport Handle
from rte.mpi.binding.requests.operation cimport Operation


cdef enum:
    NULL_NUMBER = 0x2C00_0000   # of a request, and of a message


cdef class Request(Handle):
    pass

cdef class Prequest(Request):
    pass


cpdef Request request_for(Operation operation)
cpdef Prequest persistent_request_for(Operation operation)
