from libc.stdint cimport int64_t

from .layout cimport Span


cdef class Payload:
    cdef Span span
    cdef bint in_parts
    cdef object source
    cdef void* memory

    cpdef object load(self)
    cdef object load_parts(self)


cpdef Payload dump(object obj, bint snapshot=*)
cdef bint is_own_copy(object obj) noexcept
cdef Payload copy_of(const Span* span)
cdef Payload adopt(Span span, bint in_parts)
