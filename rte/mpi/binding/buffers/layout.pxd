from libc.stdint cimport int64_t

from rte.mpi.binding.engine cimport Run, Shape, Span


cdef class Layout:
    cdef Shape shape
    cdef Run only_run       # most have one, and need no more memory
    cdef list pieces        # keeps their shapes alive
    cdef bint is_bounded
    cdef readonly int64_t size, lb, extent, true_lb, true_extent
    cdef readonly bint contiguous, ascending
    cdef public bint committed
    cdef object __weakref__

    cdef bint place(self, int64_t offset, int64_t count, int64_t stride, Layout piece) except -1
    cdef void enclose(self, int64_t offset, int64_t count, int64_t stride, Layout piece) noexcept
    cdef void cover(self, int64_t start, int64_t to_last, int64_t length) noexcept
    cdef void bound(self, int64_t lb, int64_t extent) noexcept
    cdef int add(
        self, int64_t offset, int64_t count, int64_t stride, int64_t length, Shape* piece
    ) except -1
    cdef int double_room(self) except -1
    cdef bint is_one_block(self) noexcept
    cdef Span span(self, char* address, int64_t count) noexcept
