from libc.stdint cimport int64_t

ctypedef int64_t (*Source)() noexcept nogil


cdef int64_t read() noexcept nogil
cdef void simulate(Source replacement) noexcept
