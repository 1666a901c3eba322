from libc.stdint cimport int64_t

from rte.mpi.binding.buffers.layout cimport Layout


cdef class TypeState(Layout):
    cdef dict __dict__
    cdef bint has_attributes
    cdef public str element, code
    cdef bint resized           # its bounds were set, rather than follow from its data

    # The recipe. Where an argument is a sequence, this has a tuple.
    cdef str combiner
    cdef TypeState base
    cdef tuple arguments

    # The members: either those of a struct, or so many of one type.
    cdef list fields
    cdef TypeState repeated
    cdef int64_t repeats

    cdef int64_t known_alignment, known_elements, known_external_size   # 0 until asked for

    cdef int64_t find_alignment(self) except -1
