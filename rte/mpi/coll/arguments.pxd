cimport cython
from libc.stdint cimport int64_t

from rte.mpi.binding.buffers.region cimport Region
from rte.mpi.binding.collective cimport Blocks
from rte.mpi.binding.engine cimport Span


@cython.final
cdef class BlockList:
    cdef Span* spans
    cdef int64_t* counts
    cdef int64_t* displacements
    cdef int length
    cdef object owner       # a Region, or a list of one for each block

    cdef Blocks blocks(self) noexcept


cpdef bint is_absent(object buffer) except -1
cdef BlockList varying_blocks(object spec, bint writable, int peers)
cdef BlockList typed_blocks(object spec, bint writable, int peers)
cdef BlockList blocks_in_a_row(Region region, object counts, int peers)
