from libc.stdint cimport int32_t

from rte.mpi.binding.collective cimport Members
from rte.mpi.binding.core.endpoint cimport Endpoint


cdef class RankMap:
    cdef Members* members
    cdef int32_t* places    # by number, one more than the rank; made on first use
    cdef int32_t place_count
    cdef Py_hash_t hash     # 0 until first use

    cpdef find(self, Endpoint member)
    cpdef RankMap at(self, ranks)
    cdef int rank_of(self, int32_t number) except -2
    cdef RankMap selection(self, RankMap other, bint is_in_other)
