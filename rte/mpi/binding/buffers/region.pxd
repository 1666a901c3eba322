from libc.stdint cimport int64_t

from rte.mpi.binding.buffers.layout cimport Layout
from rte.mpi.binding.engine cimport Span


cdef class Region:
    cdef Py_buffer view
    cdef object owner
    cdef bint unbounded
    cdef Span span
    cdef readonly Layout layout
    cdef readonly int64_t count, size

    cpdef Region select(self, datatype, int64_t offset, int64_t count)
    cdef int cover(self, int64_t offset, int64_t count, int64_t blocks) except -1
    cdef int check_bounds(self, int64_t offset, int64_t count) except -1


cpdef Region expose(object memory, object datatype, bint writable)
cpdef Region parse(object spec, bint writable=*, int64_t blocks=*)
