from libc.stdint cimport int64_t


cdef void* take(int64_t size) noexcept nogil
cdef void give_back(void* memory, int64_t size) noexcept nogil
