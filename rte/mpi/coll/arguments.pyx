"""Reads the buffer arguments that give each peer a block of its own."""

cimport cython
from cpython.buffer cimport (
    PyBUF_FORMAT, PyBUF_STRIDES, PyBuffer_Release, PyObject_CheckBuffer, PyObject_GetBuffer,
)
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.number cimport PyNumber_Index
from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t

from rte.mpi.binding.buffers.region cimport expose, parse
from rte.mpi.binding.core.handle cimport Handle
from rte.mpi.binding.engine cimport part, plain

from rte.mpi.base import constants
from rte.mpi.base.constants import ERR_BUFFER, ERR_COUNT
from rte.mpi.base.errors import error
from rte.mpi.datatype import predefined

cdef object IN_PLACE = constants.IN_PLACE
cdef object BYTE = predefined.BYTE
cdef double FARTHEST = 2.0 ** 62  # bytes; no sum of two such offsets overflows


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class BlockList:
    def __dealloc__(self):
        PyMem_Free(self.spans)

    cdef Blocks blocks(self) noexcept:
        cdef const Span* listed = self.spans if self.length else NULL
        return Blocks(self.length, plain(NULL, 0), listed)


cdef BlockList new_list(int length):
    cdef BlockList made = BlockList.__new__(BlockList)
    made.spans = <Span*>PyMem_Malloc(length * (sizeof(Span) + 2 * sizeof(int64_t)))
    if made.spans == NULL:
        raise MemoryError
    made.length, made.counts = length, <int64_t*>(made.spans + length)
    made.displacements = made.counts + length
    return made


cpdef bint is_absent(object buffer) except -1:
    """As in C, IN_PLACE may come with a count and a datatype, which mean nothing."""
    if isinstance(buffer, (list, tuple)):
        return len(buffer) > 0 and buffer[0] is IN_PLACE
    return buffer is None or buffer is IN_PLACE


def list_blocks(str call, spec, int peers):
    """Each peer's block in that call's argument, as its region and its size in bytes."""
    cdef BlockList listed
    if call.endswith("w"):
        return [(each, each.size) for each in typed_blocks(spec, False, peers).owner]
    if call.endswith("v"):
        listed = varying_blocks(spec, False, peers)
        return [(listed.owner, listed.spans[peer].size) for peer in range(peers)]
    region = parse(spec, False, peers)
    return [(region, region.size)] * peers


cdef BlockList varying_blocks(object spec, bint writable, int peers):
    """``[buffer, counts, displacements, datatype]``, of which all but the first may be left out."""
    cdef Py_ssize_t given = len(spec) if isinstance(spec, (list, tuple)) else 0
    cdef int64_t share, extra, step
    cdef int peer
    memory, counts, displacements, datatype = spec[0] if given else spec, None, None, None
    if given > 4:
        raise error(ERR_BUFFER, "give [buffer, counts, displacements, datatype]", ValueError)
    if given == 4 or (given > 1 and is_datatype(spec[given - 1])):
        given -= 1
        datatype = spec[given]
    if given == 3:
        counts, displacements = spec[1], spec[2]
    elif given == 2:
        counts = spec[1]
        if isinstance(counts, tuple) and len(counts) == 2:
            counts, displacements = counts

    cdef Region region = expose(memory, datatype, writable)
    cdef BlockList listed = new_list(peers)
    if counts is None or is_number(counts):
        if counts is None:
            share, extra = divmod(parse([memory, region.layout], False, 1).count, max(peers, 1))
        else:
            share, extra = read_number(counts, "counts"), 0
        for peer in range(peers):
            listed.counts[peer] = share + (peer < extra)
    else:
        read_numbers(counts, listed.counts, peers, "counts")
    check_counts(listed, region)
    if displacements is None:
        put_in_a_row(listed)
    elif is_number(displacements):
        displacements = [displacements * peer for peer in range(peers)]
    if displacements is not None:
        read_numbers(displacements, listed.displacements, peers, "displacements")
    return place(listed, region)


cdef BlockList blocks_in_a_row(Region region, object counts, int peers):
    """They must make up the region."""
    cdef BlockList listed = new_list(peers)
    read_numbers(counts, listed.counts, peers, "recvcounts")
    check_counts(listed, region)
    if (total := put_in_a_row(listed)) != region.count:
        detail = f"recvcounts add up to {total}, and the input has {region.count} items"
        raise error(ERR_COUNT, detail, ValueError)
    return cut(listed, region)


cdef BlockList typed_blocks(object spec, bint writable, int peers):
    """``[buffer, counts, byte displacements, datatypes]``."""
    cdef Py_ssize_t given = len(spec) if isinstance(spec, (list, tuple)) else -1
    cdef Region each
    cdef int peer
    if given == 2:
        counts = displacements = None
    elif given == 3 and isinstance(spec[1], (list, tuple)) and len(spec[1]) == 2:
        counts, displacements = spec[1]
    elif given == 4:
        counts, displacements = spec[1], spec[2]
    else:
        kind = TypeError if given < 0 else ValueError
        raise error(ERR_BUFFER, "give [buffer, counts, displacements, datatypes]", kind)
    if counts is None and displacements is None:
        counts, displacements = [1] * peers, [0] * peers
    elif counts is None or displacements is None:
        raise error(ERR_BUFFER, "give both counts and displacements, or neither", ValueError)
    datatypes = spec[given - 1]
    if len(datatypes) != peers:
        raise error(ERR_COUNT, f"{len(datatypes)} datatypes for {peers} ranks", ValueError)

    cdef Region whole = expose(spec[0], BYTE, writable)
    cdef BlockList listed = new_list(peers)
    read_numbers(displacements, listed.displacements, peers, "displacements")
    read_numbers(counts, listed.counts, peers, "counts")
    check_counts(listed, whole)
    listed.owner = []
    for peer, datatype in enumerate(datatypes):
        each = whole.select(datatype, listed.displacements[peer], listed.counts[peer])
        listed.spans[peer] = each.span
        (<list>listed.owner).append(each)
    return listed


cdef int check_counts(BlockList listed, Region region) except -1:
    cdef double total = 0
    cdef int64_t count
    for count in listed.counts[:listed.length]:
        if count < 0:
            raise error(ERR_COUNT, f"counts must not be negative, as {count} is", ValueError)
        total += count
    if total * max(region.layout.size, 1) > FARTHEST:
        raise error(ERR_COUNT, f"the counts add up to {total:.0f}", ValueError)
    return 0


cdef int64_t put_in_a_row(BlockList listed) noexcept:
    cdef int64_t total = 0
    cdef int peer
    for peer in range(listed.length):
        listed.displacements[peer] = total
        total += listed.counts[peer]
    return total


cdef BlockList place(BlockList listed, Region region):
    """Cut the blocks out of the region, if they lie within its buffer."""
    cdef int64_t first = INT64_MAX, end = INT64_MIN, start
    cdef double step = max(abs(region.layout.extent), region.layout.size, 1)
    cdef int peer
    for peer in range(listed.length):
        start = listed.displacements[peer]
        if abs(<double>start) * step > FARTHEST / 2:
            if listed.counts[peer]:
                raise error(ERR_COUNT, f"displacement {start} is outside the buffer", ValueError)
            listed.displacements[peer] = 0
        elif listed.counts[peer]:
            first, end = min(first, start), max(end, start + listed.counts[peer])
    if first < end:
        region.check_bounds(first * region.layout.extent, end - first)
    return cut(listed, region)


cdef BlockList cut(BlockList listed, Region region):
    cdef int64_t size = region.layout.size
    cdef int peer
    for peer in range(listed.length):
        listed.spans[peer] = part(
            &region.span, listed.displacements[peer] * size, listed.counts[peer] * size
        )
    listed.owner = region
    return listed


cdef int read_numbers(object given, int64_t* numbers, int peers, str what) except -1:
    cdef Py_ssize_t i
    if not isinstance(given, (list, tuple)):
        if PyObject_CheckBuffer(given) and read_array(given, numbers, peers):
            return 0
        try:
            given = list(given)
        except TypeError as refusal:
            raise error(ERR_COUNT, f"{what} must be whole numbers: {refusal}", TypeError) from None
    if len(given) != peers:
        raise error(ERR_COUNT, f"{len(given)} {what} for {peers} ranks", ValueError)
    for i in range(peers):
        numbers[i] = read_number(given[i], what)
    return 0


cdef bint read_array(object given, int64_t* numbers, int peers) except -1:
    """The quick way for an array of so many integers. Tell whether it was one."""
    cdef Py_buffer view
    cdef char* item
    cdef Py_ssize_t i
    PyObject_GetBuffer(given, &view, PyBUF_FORMAT | PyBUF_STRIDES)
    cdef bint fits = (
        view.ndim == 1 and view.shape[0] == peers and view.strides != NULL
        and view.format[0] in b"ilq" and not view.format[1]
    )
    for i in range(peers if fits else 0):
        item = <char*>view.buf + i * view.strides[0]
        numbers[i] = (<int32_t*>item)[0] if view.itemsize == 4 else (<int64_t*>item)[0]
    PyBuffer_Release(&view)
    return fits


cdef int64_t read_number(object given, str what) except? -1:
    try:
        return given if type(given) is int else PyNumber_Index(given)
    except TypeError as refusal:
        raise error(ERR_COUNT, f"{what} must be whole numbers: {refusal}", TypeError) from None
    except OverflowError:
        raise error(ERR_COUNT, f"{given} is too large among the {what}", ValueError) from None


cdef inline bint is_datatype(object item) noexcept:
    return item is None or isinstance(item, (Handle, str))


cdef inline bint is_number(object item) except -1:
    if isinstance(item, (list, tuple)):
        return False
    return getattr(item, "ndim", None) == 0 or not hasattr(type(item), "__len__")
