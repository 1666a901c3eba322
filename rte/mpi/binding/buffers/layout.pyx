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
    layout.ascending = True
    return layout
