"""Turns what mpi4py accepts as a buffer, such as ``array`` or ``[array, count, type]``, into memory."""

cimport cython
from cpython.buffer cimport (
    PyBUF_ANY_CONTIGUOUS, PyBUF_FORMAT, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer,
)
from cpython.object cimport Py_TYPE
from libc.stdint cimport INT64_MAX
from libc.string cimport strcmp

from rte.mpi.binding.buffers.ndarray cimport NdArray, is_usable, item_count
from rte.mpi.binding.core.handle cimport Handle, state_in
from rte.mpi.binding.engine cimport Kernel, Memory, copy, find_kernel, part
from rte.mpi.binding.memory_kinds cimport cuda_is_loaded, reduce

from rte.mpi.base import errors, parameters
from rte.mpi.base.constants import BOTTOM, ERR_BUFFER, ERR_COUNT, ERR_TYPE
from rte.mpi.binding.buffers import typecodes
from rte.mpi.binding.buffers.memory import tensor_instead

cdef list by_letter = [None] * 128  # layouts for one-letter formats
cdef object ndarray = None          # the class, once a program has used it
cdef list dtypes = []               # NumPy's own numeric ones that it has used
cdef list dtype_layouts = []
cdef object harmless_dtype = None   # the last one seen
cdef object dtypes_lock = object()  # for changing those three
cdef object cuda = None             # the module, once a program has loaded the driver
cdef str NO_BUFFER = "with no buffer, the datatype must hold addresses"


@cython.final
cdef class Address:
    """Address(pointer): a buffer from C, whose bounds nobody knows."""

    cdef size_t pointer

    def __init__(self, size_t pointer):
        self.pointer = pointer


@cython.final
@cython.no_gc
@cython.freelist(16)
cdef class Region:
    """Blocks of ``count`` items of ``layout`` each, in a buffer that it keeps from moving.

    ``size`` is one block's, in packed bytes.
    """

    def __dealloc__(self):
        PyBuffer_Release(&self.view)
        self.owner = None  # only here is a pending exception hidden from a DLPack destructor

    @property
    def address(self):
        """Where the data starts if it is contiguous, and otherwise its first item."""
        return <size_t>self.span.base

    @property
    def capacity(self):
        """The whole buffer's length in bytes."""
        return self.view.len

    @property
    def on_device(self):
        """Whether the memory is a GPU's, so that the CPU cannot use `address`."""
        return self.span.memory != NULL

    def wait_until_ready(self):
        """Wait again for the GPU's work on the buffer, as reading the argument did."""
        if self.span.memory == NULL:
            return
        if self.unbounded:
            cuda.wait(<size_t>self.span.memory, cuda.DEFAULT_STREAM)
        else:
            root_of(self).owner.wait_until_ready()

    cpdef Region select(self, datatype, int64_t offset, int64_t count):
        """Another region of this buffer: ``count`` items, from byte ``offset`` on."""
        cdef Region other = Region.__new__(Region)
        other.view.buf, other.view.len = self.view.buf, self.view.len
        other.owner, other.unbounded, other.span.memory = self, self.unbounded, self.span.memory
        other.layout = layout_of(datatype)
        other.cover(offset, count, 1)
        return other

    def part(self, int64_t skip, int64_t size):
        """A stretch of the packed bytes. It has no ``count``, as it may cut through items."""
        if not 0 <= skip <= skip + size <= self.size:
            raise IndexError("outside the region")
        cdef Region other = self.select(self.layout, 0, 0)
        other.span, other.size = part(&self.span, skip, size), size
        return other

    def copy_to(self, Region target not None):
        """Copy as many packed bytes as both hold."""
        with nogil:
            copy(&self.span, &target.span)

    def reduce_into(self, Region target not None, str operation, str element):
        """``target = self op target``, in any memory. Both are contiguous; the op is defined."""
        cdef Kernel kernel = find_kernel(operation.encode(), element.encode())
        with nogil:
            reduce(kernel, &target.span, &self.span, &target.span)

    cdef int cover(self, int64_t offset, int64_t count, int64_t blocks) except -1:
        if count < 0 or (count >> 31 and count > INT64_MAX // max(self.layout.size, 1) // blocks):
            raise errors.error(ERR_COUNT, f"count is {count}", ValueError)
        self.check_bounds(offset, count * blocks)
        self.count, self.size = count, count * self.layout.size
        cdef Memory* memory = self.span.memory
        self.span = self.layout.span(<char*>self.view.buf + offset, count * blocks)
        if self.unbounded and (memory == NULL or self.view.buf == NULL) and cuda_is_loaded():
            memory = find_memory(self.span)
        self.span.memory = memory
        return 0

    cdef int check_bounds(self, int64_t offset, int64_t count) except -1:
        cdef Layout layout = self.layout
        if count == 0 or layout.size == 0:
            return 0
        cdef double reach = <double>(count - 1) * layout.extent  # cannot overflow
        cdef double low = offset + layout.true_lb + min(reach, 0)
        cdef double high = offset + layout.true_lb + layout.true_extent + max(reach, 0)
        if self.unbounded:
            if <size_t>self.view.buf + low < LOWEST_ADDRESS:
                raise errors.error(ERR_BUFFER, NO_BUFFER, ValueError)
        elif (low < 0 or high > self.view.len) and not lies_in_base(self, low, high):
            raise errors.error(
                ERR_COUNT,
                f"{count} items need bytes {low:.0f} to {high:.0f} of a buffer that has "
                f"{self.view.len}",
                ValueError,
            )
        return 0


cdef enum:
    LOWEST_ADDRESS = 4096


cdef Memory* find_memory(Span span) except? NULL:
    """Addresses come with no array to tell their device or their stream."""
    global cuda
    if cuda is None:
        from rte.mpi.binding.buffers import cuda
    memory = cuda.memory_of(<size_t>&span)
    if memory:
        cuda.wait(memory, cuda.DEFAULT_STREAM)
    return <Memory*><size_t>memory


cdef Region root_of(Region region):
    while isinstance(region.owner, Region):
        region = region.owner
    return region


cdef bint lies_in_base(Region region, double low, double high) except -1:
    """Programs pass a view such as ``grid[0, 1:2]`` to say where a strided type starts.

    With a contiguous type that is more likely a wrong count, though it endangers no memory.
    """
    cdef Region whole
    base = getattr(root_of(region).owner, "base", None)
    if base is None or (region.layout.contiguous and parameters.checks_arguments()):
        return False
    whole = expose(base, "B", False)
    cdef double start = <char*>region.view.buf - <char*>whole.view.buf
    return start + low >= 0 and start + high <= whole.view.len


cpdef Region expose(object memory, object datatype, bint writable):
    """A region with no items, from which to `select` some. ``datatype`` may be None."""
    cdef Region region = Region.__new__(Region)
    cdef int flags = PyBUF_ANY_CONTIGUOUS | PyBUF_WRITABLE * writable
    cdef Memory* kind = NULL
    region.owner = memory
    if datatype is not None:
        region.layout = layout_of(datatype)
    if type(memory) is ndarray and take_array(region, <NdArray*><void*>memory, writable):
        pass
    elif memory is None or memory is BOTTOM or type(memory) is Address:
        region.unbounded = True
        region.view.buf = <void*>(<Address>memory).pointer if type(memory) is Address else NULL
        region.layout = region.layout or layout_of("B")
        if cuda_is_loaded():
            kind = find_memory(region.layout.span(<char*>region.view.buf, 1))
    else:
        try:
            PyObject_GetBuffer(memory, &region.view, flags | PyBUF_FORMAT * (datatype is None))
        except (TypeError, ValueError, BufferError) as refusal:
            region.owner = tensor = tensor_instead(memory, writable, refusal)
            region.view.buf, region.view.len = <void*><size_t>tensor.address, tensor.nbytes
            region.layout = region.layout or typecodes.lookup(tensor.code)
            kind = <Memory*><size_t>tensor.memory
        if type(memory) is ndarray or (ndarray is None and is_ndarray(memory)):
            learn_dtype(memory)
        if region.layout is None:
            region.layout = layout_of_format(region.view.format)
        elif region.view.itemsize >= <Py_ssize_t>sizeof(void*):
            refuse_objects(getattr(memory, "dtype", None))
    region.span = region.layout.span(<char*>region.view.buf, 0)
    region.span.memory = kind
    return region


cdef inline bint take_array(Region region, NdArray* array, bint writable) noexcept:
    cdef Py_ssize_t i
    for i in range(len(dtypes) if is_usable(array, writable) else 0):
        if <void*>dtypes[i] == <void*>array.dtype:
            region.view.buf = array.data
            region.view.len = item_count(array) * (<Layout>dtype_layouts[i]).size
            if region.layout is None:
                region.layout = <Layout>dtype_layouts[i]
            return True
    return False


cdef inline bint is_ndarray(object memory) noexcept:
    return strcmp(Py_TYPE(memory).tp_name, "numpy.ndarray") == 0


cdef int learn_dtype(object array) except -1:
    global ndarray
    ndarray, dtype = type(array), array.dtype
    if dtype.isbuiltin == 1 and dtype.kind in "biufc" and id(dtype) not in map(id, dtypes):
        layout = typecodes.lookup(memoryview(ndarray(0, dtype)).format)
        with cython.critical_section(dtypes_lock):
            dtype_layouts.append(layout)
            dtypes.append(dtype)
    return 0


cdef int refuse_objects(object dtype) except -1:
    """An array of objects holds pointers: to send them is useless, and to overwrite them fatal."""
    global harmless_dtype
    if dtype is not harmless_dtype:
        if getattr(dtype, "hasobject", False):
            raise errors.error(ERR_BUFFER, typecodes.HOLDS_OBJECTS, TypeError)
        with cython.critical_section(dtypes_lock):
            harmless_dtype = dtype
    return 0


cpdef Region parse(object spec, bint writable=False, int64_t blocks=1):
    """Read a buffer argument that holds so many equal ``blocks``."""
    cdef Region region
    cdef int64_t offset = 0
    count = displacement = datatype = None
    if not isinstance(spec, (list, tuple)):
        memory = spec
    elif len(spec) == 2:
        memory, datatype = spec
        if not isinstance(datatype, (Handle, str, Layout)):
            count, datatype = datatype, None
    elif len(spec) == 3:
        memory, count, datatype = spec
    elif len(spec) == 4:
        memory, count, displacement, datatype = spec
    else:
        raise errors.error(
            ERR_BUFFER,
            "give a buffer, or a list such as [buffer, count, datatype]; for other objects, "
            "use the method with the lower-case name",
            ValueError,
        )
    if isinstance(count, (list, tuple)):
        count, displacement = count
    region = expose(memory, datatype, writable)
    if displacement is not None:
        if as_count(displacement) < 0:
            raise errors.error(ERR_COUNT, f"displacement is {displacement}", ValueError)
        offset = as_count(displacement) * <object>region.layout.extent
        if not (region.unbounded or 0 <= offset <= region.view.len):
            raise errors.error(
                ERR_COUNT, f"displacement {displacement} is outside the buffer", ValueError
            )
    blocks = max(blocks, 1)
    region.cover(
        offset, count_that_fills(region, offset, blocks) if count is None else as_count(count),
        blocks,
    )
    return region


cdef int64_t as_count(object number) except? -1:
    try:
        return number.__index__() if type(number) is not int else number
    except (AttributeError, TypeError, OverflowError):
        raise errors.error(ERR_COUNT, f"{number!r} is not a count", TypeError) from None


cdef int64_t count_that_fills(Region region, int64_t offset, int64_t blocks) except -1:
    cdef int64_t length = region.view.len - offset, extent = region.layout.extent
    if length == 0:
        return 0
    if length < 0 or extent <= 0 or (length % (extent * blocks) and parameters.checks_arguments()):
        share = f"{blocks} equal blocks of " if blocks > 1 else ""
        raise errors.error(
            ERR_COUNT,
            f"{length} bytes of buffer do not make {share}items of {extent} bytes; give a count",
            ValueError,
        )
    return length // (extent * blocks)


cdef Layout layout_of(object datatype):
    state = state_in(<Handle>datatype) if isinstance(datatype, Handle) else None
    if isinstance(state, Layout):
        if not (<Layout>state).committed and parameters.checks_arguments():
            raise errors.error(ERR_TYPE, "the datatype is not committed; call its Commit first")
        return <Layout>state
    if isinstance(datatype, str):
        return typecodes.lookup(datatype)
    if isinstance(datatype, Layout):
        return datatype
    if isinstance(datatype, Handle) and datatype._kind == "DATATYPE":
        raise errors.error(ERR_TYPE, "it is DATATYPE_NULL: freed, or never made", ValueError)
    raise errors.error(ERR_TYPE, f"{datatype!r} is not a datatype", TypeError)


cdef Layout layout_of_format(const char* format):
    if format == NULL:
        format = b"B"
    if format[0] <= 0 or format[1]:
        return typecodes.lookup(format.decode())
    if by_letter[format[0]] is None:
        by_letter[format[0]] = typecodes.lookup(format.decode())
    return <Layout>by_letter[format[0]]
