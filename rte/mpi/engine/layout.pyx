"""Where a datatype's bytes lie, as a small tree of strided runs, and packing by that tree.

Packing can start at any byte, so a message moves in pieces with no state and no staging copy.
"""

from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.math cimport fabs
from libc.string cimport memcpy, memmove

cdef enum:
    BOUNCE = 16384

cdef double FARTHEST = 2.0 ** 62  # a double near 2**63 is too coarse to tell


cdef class Layout:
    """Layout(runs, bounds=None)

    Each run is ``(offset, count, stride, piece)``, where a piece is a Layout or a number of plain
    bytes. ``bounds`` is ``(lb, extent)``; by default they enclose the pieces' own. It is
    ``ascending`` if each byte lies after the one that is packed before it.
    """

    def __init__(self, runs, bounds=None):
        cdef Run run
        cdef Layout piece
        cdef int64_t low, high, lb = 0, ub = 0, true_lb = 0, true_ub = 0
        cdef bint bounded = False
        self.pieces, self.ascending = [], True
        for run.offset, run.count, run.stride, item in runs:
            if run.count == 0:
                continue
            piece = item if isinstance(item, Layout) else block(item)
            if self.size + reach_of(&run, piece) > FARTHEST:
                raise OverflowError("the layout is too large")
            low = run.offset + min(0, (run.count - 1) * run.stride)
            high = run.offset + max(0, (run.count - 1) * run.stride)
            if not bounded or low + piece.lb < lb:
                lb = low + piece.lb
            if not bounded or high + piece.lb + piece.extent > ub:
                ub = high + piece.lb + piece.extent
            bounded = True
            if piece.size == 0:
                continue
            self.ascending &= (
                piece.ascending
                and (run.count == 1 or run.stride >= piece.true_extent)
                and (self.size == 0 or low + piece.true_lb >= true_ub)
            )
            if self.size == 0 or low + piece.true_lb < true_lb:
                true_lb = low + piece.true_lb
            if self.size == 0 or high + piece.true_lb + piece.true_extent > true_ub:
                true_ub = high + piece.true_lb + piece.true_extent
            run.length = piece.size
            if piece.is_one_block():
                run.offset += piece.true_lb
                run.piece = NULL
            else:
                run.piece = &piece.shape
                if not self.pieces or self.pieces[-1] is not piece:
                    self.pieces.append(piece)
                flatten(&run)
            self.add(run)
        self.lb, self.extent = (lb, ub - lb) if bounds is None else bounds
        self.true_lb, self.true_extent = true_lb, true_ub - true_lb
        self.shape.size, self.shape.extent = self.size, self.extent
        self.contiguous = self.size == 0 or (self.is_one_block() and self.extent == self.size)

    def __dealloc__(self):
        PyMem_Free(self.shape.runs)

    cdef int add(self, Run run) except -1:
        """Append a run, merging plain bytes that touch."""
        cdef Run* last = &self.shape.runs[self.shape.count - 1]
        run.before = self.size
        self.size += run.count * run.length
        if run.piece == NULL and (run.count == 1 or run.stride == run.length):
            run.length *= run.count
            run.count = 1
            if (self.shape.count and last.piece == NULL and last.count == 1
                    and last.offset + last.length == run.offset):
                last.length += run.length
                return 0
        if self.shape.count & (self.shape.count - 1) == 0:  # room doubles at each power of two
            grown = <Run*>PyMem_Realloc(self.shape.runs, max(2 * self.shape.count, 1) * sizeof(Run))
            if grown == NULL:
                raise MemoryError
            self.shape.runs = grown
        self.shape.runs[self.shape.count] = run
        self.shape.count += 1
        return 0

    cdef bint is_one_block(self) noexcept:
        cdef Run* runs = self.shape.runs
        return self.shape.count == 0 or (
            self.shape.count == 1 and runs.count == 1 and runs.piece == NULL
        )

    cdef Span span(self, char* address, int64_t count) noexcept:
        if self.contiguous:
            return plain(address + self.true_lb, count * self.size)
        return Span(address, &self.shape, 0, count * self.size)


cdef double reach_of(const Run* run, Layout piece) noexcept:
    """A bound on every offset and size that follows from the run, safe from overflow."""
    cdef double within = fabs(piece.lb) + fabs(piece.extent) + fabs(piece.true_lb)
    return (
        fabs(run.offset) + (run.count - 1) * fabs(run.stride) + <double>run.count * piece.size
        + within + piece.true_extent
    )


cdef void flatten(Run* run) noexcept:
    """Drop a level of the tree, if the run and its piece's only run make one stride."""
    cdef Run* inner = run.piece.runs
    if run.piece.count != 1:
        return
    if inner.count > 1:
        if run.count > 1 and run.stride != inner.count * inner.stride:
            return
        run.count, run.stride = run.count * inner.count, inner.stride
    run.offset += inner.offset
    run.length, run.piece = inner.length, inner.piece


cdef Layout block(int64_t size):
    cdef Layout layout = Layout.__new__(Layout)
    layout.size = layout.extent = layout.true_extent = size
    layout.ascending = True
    return layout


cdef void pack(const Span* source, int64_t offset, char* packed, int64_t size) noexcept nogil:
    if source.shape == NULL:
        memcpy(packed, source.base + offset, size)
    else:
        walk_array(source, offset, packed, size, True)


cdef void unpack(const Span* target, int64_t offset, char* packed, int64_t size) noexcept nogil:
    if target.shape == NULL:
        memcpy(target.base + offset, packed, size)
    else:
        walk_array(target, offset, packed, size, False)


cdef void copy(const Span* source, const Span* target) noexcept nogil:
    cdef char bounce[BOUNCE]
    cdef int64_t done = 0, step, size = min(source.size, target.size)
    if source.shape == NULL and target.shape == NULL:
        memmove(target.base, source.base, size)
    elif source.shape == NULL:
        unpack(target, 0, source.base, size)
    elif target.shape == NULL:
        pack(source, 0, target.base, size)
    else:
        while done < size:
            step = min(<int64_t>BOUNCE, size - done)
            pack(source, done, bounce, step)
            unpack(target, done, bounce, step)
            done += step


cdef void walk_array(
    const Span* span, int64_t offset, char* packed, int64_t size, bint packing
) noexcept nogil:
    cdef Shape* shape = span.shape
    cdef Run elements = Run(0, 0, shape.extent, shape.size, 0, shape)
    cdef int64_t skip = span.skip + offset, behind = 0
    if size <= 0:
        return
    if shape.count == 1 and shape.runs.count == 1 and shape.runs.piece == NULL:
        elements.offset, elements.piece = shape.runs.offset, NULL
    if skip < 0:  # a negative displacement in a collective
        behind = (shape.size - 1 - skip) // shape.size
    walk_run(
        &elements, span.base - behind * shape.extent, skip + behind * shape.size,
        packed, size, packing,
    )


cdef void walk_shape(
    const Shape* shape, char* base, int64_t skip, char* packed, int64_t size, bint packing
) noexcept nogil:
    cdef int64_t step
    cdef Run* run = run_holding(shape, skip)
    skip -= run.before
    while size:
        step = min(size, run.count * run.length - skip)
        walk_run(run, base, skip, packed, step, packing)
        packed += step
        size -= step
        skip = 0
        run += 1


cdef void walk_run(
    const Run* run, char* base, int64_t skip, char* packed, int64_t size, bint packing
) noexcept nogil:
    cdef int64_t step, whole, length = run.length
    base += run.offset
    if skip >= length:
        base += skip // length * run.stride
        skip %= length
    while size:
        if run.piece == NULL and skip == 0 and size >= 2 * length:
            whole = size // length
            move_blocks(base, run.stride, packed, length, whole, packing)
            step = whole * length
            base += whole * run.stride
        else:
            step = min(size, length - skip)
            if run.piece != NULL:
                walk_shape(run.piece, base, skip, packed, step, packing)
            else:
                move_each(base + skip, 0, packed, step, 1, packing)
            base += run.stride
        packed += step
        size -= step
        skip = 0


cdef void move_blocks(
    char* base, int64_t stride, char* packed, int64_t length, int64_t count, bint packing
) noexcept nogil:
    # With a constant length, the compiler turns each memcpy into one load and one store.
    if length == 8:
        move_each(base, stride, packed, 8, count, packing)
    elif length == 4:
        move_each(base, stride, packed, 4, count, packing)
    elif length == 16:
        move_each(base, stride, packed, 16, count, packing)
    else:
        move_each(base, stride, packed, length, count, packing)


cdef inline void move_each(
    char* base, int64_t stride, char* packed, int64_t length, int64_t count, bint packing
) noexcept nogil:
    cdef int64_t i
    if packing:
        for i in range(count):
            memcpy(packed + i * length, base + i * stride, length)
    else:
        for i in range(count):
            memcpy(base + i * stride, packed + i * length, length)
