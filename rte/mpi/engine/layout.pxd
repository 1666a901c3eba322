from libc.stdint cimport int64_t


cdef struct Shape:          # one element of a datatype
    int64_t size            # bytes once packed
    int64_t extent
    int64_t count
    Run* runs

cdef struct Run:            # `count` equal pieces, `stride` bytes apart
    int64_t offset
    int64_t count
    int64_t stride
    int64_t length          # packed bytes of one piece
    int64_t before          # packed bytes of the runs before this one
    Shape* piece            # NULL: plain bytes

cdef struct Span:           # a stretch of the packed form of an array of elements
    char* base
    Shape* shape            # NULL: the bytes lie at `base` as they are
    int64_t skip            # where the stretch starts; 0 without a shape
    int64_t size


cdef class Layout:
    cdef Shape shape
    cdef list pieces
    cdef readonly int64_t size, lb, extent, true_lb, true_extent
    cdef readonly bint contiguous, ascending
    cdef public bint committed
    cdef object __weakref__

    cdef int add(self, Run run) except -1
    cdef bint is_one_block(self) noexcept
    cdef Span span(self, char* address, int64_t count) noexcept


cdef void pack(const Span* source, int64_t offset, char* packed, int64_t size) noexcept nogil
cdef void unpack(const Span* target, int64_t offset, char* packed, int64_t size) noexcept nogil
cdef void copy(const Span* source, const Span* target) noexcept nogil


cdef inline Run* run_holding(const Shape* shape, int64_t skip) noexcept nogil:
    cdef int64_t middle, low = 0, high = shape.count if skip else 1
    while high - low > 1:
        middle = (low + high) // 2
        if shape.runs[middle].before <= skip:
            low = middle
        else:
            high = middle
    return &shape.runs[low]


cdef inline Span plain(void* base, int64_t size) noexcept nogil:
    return Span(<char*>base, NULL, 0, size)


cdef inline Span part(const Span* whole, int64_t offset, int64_t size) noexcept nogil:
    if whole.shape == NULL:
        return plain(whole.base + offset, size)
    return Span(whole.base, whole.shape, whole.skip + offset, size)
