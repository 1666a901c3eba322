"""Builds the tree of strided runs by which the engine packs a datatype."""

from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.math cimport fabs

from rte.mpi.binding.engine cimport plain

cdef double FARTHEST = 2.0 ** 62  # a double near 2**63 is too coarse to tell


cdef class Layout:
    """Layout(runs, bounds=None)

    Each run is ``(offset, count, stride, piece)``, where a piece is a Layout or a number of plain
    bytes. ``bounds`` is ``(lb, extent)``; by default they enclose the pieces' own. It is
    ``ascending`` if each byte lies after the one that is packed before it.
    """

    def __cinit__(self):
        self.shape.runs, self.ascending, self.contiguous = &self.only_run, True, True

    def __init__(self, runs, bounds=None):
        cdef int64_t offset, count, stride
        for offset, count, stride, piece in runs:
            if not self.place(
                offset, count, stride, piece if isinstance(piece, Layout) else block(piece)
            ):
                raise OverflowError("the layout is too large")
        if bounds is not None:
            self.bound(bounds[0], bounds[1])

    def __dealloc__(self):
        if self.shape.runs != &self.only_run:
            PyMem_Free(self.shape.runs)

    cdef bint place(self, int64_t offset, int64_t count, int64_t stride, Layout piece) except -1:
        """Append a run, and widen the bounds. Return false if it is too large for 64 bits."""
        cdef Run run = Run(offset, count, stride, piece.size, 0, NULL)
        if count == 0:
            return True
        if self.size + reach_of(&run, piece) > FARTHEST:
            return False
        if piece.size:
            self.cover(offset + piece.true_lb, (count - 1) * stride, piece.true_extent)
            self.ascending &= piece.ascending and (count == 1 or stride >= piece.true_extent)
            if piece.is_one_block():
                run.offset += piece.true_lb
            else:
                run.piece = &piece.shape
                if self.pieces is None:
                    self.pieces = [piece]
                elif self.pieces[-1] is not piece:
                    self.pieces.append(piece)
                flatten(&run)
            self.add(run.offset, run.count, run.stride, run.length, run.piece)
        self.enclose(offset, count, stride, piece)
        return True

    cdef void enclose(self, int64_t offset, int64_t count, int64_t stride, Layout piece) noexcept:
        """Widen the bounds for a run."""
        cdef int64_t lb = offset + piece.lb + min(0, (count - 1) * stride)
        cdef int64_t ub = offset + piece.lb + max(0, (count - 1) * stride) + piece.extent
        if self.is_bounded:
            lb, ub = min(lb, self.lb), max(ub, self.lb + self.extent)
        self.is_bounded = True
        self.bound(lb, ub - lb)

    cdef void cover(self, int64_t start, int64_t to_last, int64_t length) noexcept:
        """Widen the true bounds for a run."""
        cdef int64_t low = start + min(0, to_last), high = start + max(0, to_last) + length
        if self.size:
            self.ascending &= low >= self.true_lb + self.true_extent
            low, high = min(low, self.true_lb), max(high, self.true_lb + self.true_extent)
        self.true_lb, self.true_extent = low, high - low

    cdef void bound(self, int64_t lb, int64_t extent) noexcept:
        self.lb, self.extent = lb, extent
        self.shape.size, self.shape.extent = self.size, extent
        self.shape.true_lb, self.shape.true_extent = self.true_lb, self.true_extent
        self.contiguous = self.size == 0 or (self.is_one_block() and extent == self.size)

    cdef int add(
        self, int64_t offset, int64_t count, int64_t stride, int64_t length, Shape* piece
    ) except -1:
        """Append a run, merging plain bytes that touch."""
        cdef Run* run = &self.shape.runs[self.shape.count - 1]
        cdef int64_t before = self.size
        self.size += count * length
        if piece == NULL and (count == 1 or stride == length):
            length, count = length * count, 1
            if (self.shape.count and run.piece == NULL and run.count == 1
                    and run.offset + run.length == offset):
                run.length += length
                return 0
        if self.shape.count and self.shape.count & (self.shape.count - 1) == 0:
            self.double_room()
        run = &self.shape.runs[self.shape.count]
        run.offset, run.count, run.stride = offset, count, stride
        run.length, run.before, run.piece = length, before, piece
        self.shape.count += 1
        return 0

    cdef int double_room(self) except -1:
        cdef Run* old = NULL if self.shape.runs == &self.only_run else self.shape.runs
        cdef Run* grown = <Run*>PyMem_Realloc(old, 2 * self.shape.count * sizeof(Run))
        if grown == NULL:
            raise MemoryError
        if old == NULL:
            grown[0] = self.only_run
        self.shape.runs = grown
        return 0

    cdef bint is_one_block(self) noexcept:
        cdef Run* runs = self.shape.runs
        return self.shape.count == 0 or (
            self.shape.count == 1 and runs.count == 1 and runs.piece == NULL
        )

    cdef Span span(self, char* address, int64_t count) noexcept:
        if self.contiguous:
            return plain(address + self.true_lb, count * self.size)
        return Span(address, &self.shape, 0, count * self.size, NULL)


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
    return layout
