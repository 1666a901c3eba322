"""``MPI.buffer``: a stretch of bytes, whoever owns them."""

cimport cython
from cpython.buffer cimport (
    PyBUF_ANY_CONTIGUOUS, PyBUF_WRITABLE, PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer,
)
from cpython.bytearray cimport PyByteArray_FromStringAndSize
from libc.string cimport memmove, memset

from rte.mpi.binding.memory_kinds cimport cuda_is_loaded

from rte.mpi.base import errors
from rte.mpi.base.constants import IN_PLACE, ERR_BUFFER

cdef object tensors = None
cdef str ON_A_GPU = "the memory belongs to a GPU; use its own library to read it"


@cython.final
@cython.no_gc
cdef class Lease:
    """Keeps an object's memory from moving."""

    cdef Py_buffer view

    def __dealloc__(self):
        PyBuffer_Release(&self.view)


@cython.final
cdef class buffer:
    """The bytes of an object that has the buffer protocol or DLPack, without a copy."""

    cdef char* base
    cdef object keeper          # the memory is there as long as this is
    cdef Py_ssize_t exports
    cdef bint of_device
    cdef bint is_unreachable    # by the CPU; then the keeper is a Tensor

    cdef readonly object obj
    """The object that owns the memory."""
    cdef readonly Py_ssize_t nbytes
    """The length in bytes."""
    cdef readonly bint readonly
    """Whether the bytes cannot be changed."""

    def __cinit__(self, *source):
        if len(source) > 1:
            raise TypeError(f"buffer takes at most 1 argument, and got {len(source)}")
        if source:
            self.borrow(source[0], False)

    def __dealloc__(self):
        self.keeper = None  # see Region

    cdef int borrow(self, object obj, bint writable) except -1:
        cdef Lease lease = Lease.__new__(Lease)
        try:
            PyObject_GetBuffer(obj, &lease.view, PyBUF_ANY_CONTIGUOUS | PyBUF_WRITABLE * writable)
        except (TypeError, ValueError, BufferError) as refusal:
            self.adopt(tensor_instead(obj, writable, refusal))
        else:
            self.base, self.nbytes = <char*>lease.view.buf, lease.view.len
            self.keeper, self.readonly = lease, lease.view.readonly
        self.obj = obj
        return 0

    cdef int adopt(self, object tensor) except -1:
        self.base, self.nbytes = <char*><size_t>tensor.address, tensor.nbytes
        self.keeper, self.readonly, self.of_device = tensor, tensor.readonly, tensor.of_device
        self.is_unreachable = tensor.memory
        return 0

    cdef buffer part(self, Py_ssize_t start, Py_ssize_t nbytes):
        cdef buffer other = buffer.__new__(buffer)
        other.base, other.nbytes, other.readonly = self.base + start, nbytes, self.readonly
        other.obj, other.keeper, other.of_device = self.obj, self.keeper, self.of_device
        other.is_unreachable = self.is_unreachable
        return other

    cdef object as_tensor(self):
        self.keeper.wait_until_ready()
        return self.keeper._replace(
            address=self.address, nbytes=self.nbytes, readonly=self.readonly, code="B"
        )

    cdef buffer select(self, object item):
        """The bytes that an index or a slice stands for."""
        chosen = range(self.nbytes)[item]
        if not isinstance(chosen, range):
            return self.part(chosen, 1)
        if chosen.step != 1:
            raise IndexError("a buffer's slice cannot have a step")
        return self.part(chosen.start, len(chosen))

    cdef int check_on_host(self) except -1:
        if self.of_device:
            raise BufferError(ON_A_GPU)
        return 0

    @staticmethod
    def allocate(Py_ssize_t nbytes, bint clear=False):
        """Return new memory, which is zeroed only if asked."""
        check_length(nbytes)
        cdef buffer made = buffer(PyByteArray_FromStringAndSize(NULL, nbytes))
        if clear:
            memset(made.base, 0, nbytes)
        return made

    @staticmethod
    def frombuffer(obj, bint readonly=False):
        """Return an object's memory, which must be writable unless ``readonly``."""
        cdef buffer made = buffer.__new__(buffer)
        made.borrow(obj, not readonly)
        made.readonly = readonly
        return made

    @staticmethod
    def fromaddress(size_t address, Py_ssize_t nbytes, bint readonly=False):
        """Return the memory at an address. The caller keeps it valid."""
        cdef buffer made = buffer.__new__(buffer)
        check_length(nbytes)
        if nbytes and not address:
            raise ValueError(f"there are no {nbytes} bytes at address 0")
        if nbytes and cuda_is_loaded() and (tensor := load_tensors().at_address(address, nbytes)):
            made.adopt(tensor)
        made.base, made.nbytes, made.readonly = <char*>address, nbytes, readonly
        return made

    @property
    def address(self):
        """Where the bytes start."""
        return <size_t>self.base

    @property
    def format(self):
        """The type code of an item: always "B"."""
        return "B"

    @property
    def itemsize(self):
        """The size of an item: always 1."""
        return 1

    def cast(self, format, shape=...):
        """Return a memoryview with another format or shape."""
        self.check_on_host()
        view = memoryview(self)
        return view.cast(format) if shape is ... else view.cast(format, shape)

    def tobytes(self, order=None):
        """Return a copy of the bytes."""
        self.check_on_host()
        return self.base[:self.nbytes]

    def toreadonly(self):
        """Return the same memory, read-only."""
        cdef buffer other = self.part(0, self.nbytes)
        other.readonly = True
        return other

    def release(self):
        """Become empty. Views that were taken of it stay valid."""
        self.base, self.nbytes, self.readonly, self.of_device = NULL, 0, False, False
        self.obj, self.is_unreachable = None, False
        if not self.exports:
            self.keeper = None

    def __getbuffer__(self, Py_buffer* view, int flags):
        if self.is_unreachable:
            raise BufferError(ON_A_GPU)
        PyBuffer_FillInfo(view, self, self.base, self.nbytes, self.readonly, flags)
        self.exports += 1

    def __releasebuffer__(self, Py_buffer* view):
        self.exports -= 1

    def __len__(self):
        return self.nbytes

    def __getitem__(self, item):
        if not (self.is_unreachable and isinstance(item, slice)):
            self.check_on_host()
        cdef buffer chosen = self.select(item)
        return chosen if isinstance(item, slice) else <unsigned char>chosen.base[0]

    def __setitem__(self, item, value):
        if self.readonly:
            raise TypeError("the buffer is read-only")
        self.check_on_host()
        cdef buffer source, target = self.select(item)
        if isinstance(value, int) or not isinstance(item, slice):
            memset(target.base, <unsigned char>value, target.nbytes)
            return
        source = buffer(value)
        if source.is_unreachable:
            raise BufferError(ON_A_GPU)
        if source.nbytes != target.nbytes:
            raise ValueError(f"cannot store {source.nbytes} bytes in a slice of {target.nbytes}")
        memmove(target.base, source.base, target.nbytes)


cdef int check_length(Py_ssize_t nbytes) except -1:
    if nbytes < 0:
        raise ValueError(f"a buffer cannot have {nbytes} bytes")
    return 0


cdef object load_tensors():
    global tensors
    if tensors is None:  # most programs need not load it
        from rte.mpi.binding.buffers import tensors
    return tensors


def tensor_instead(obj, bint writable, refusal):
    """Describe an object that has refused the buffer protocol, or say why it is of no use."""
    if type(obj) is buffer and (<buffer>obj).is_unreachable:
        tensor = (<buffer>obj).as_tensor()
    else:
        tensor = load_tensors().describe(obj, isinstance(refusal, TypeError))
    if tensor is not None and not (writable and tensor.readonly):
        return tensor
    kind = type(refusal)
    if tensor is not None:
        kind, detail = BufferError, "the array is read-only; it must be writable to receive"
    elif obj is IN_PLACE:
        detail = "IN_PLACE is not allowed here"
    elif isinstance(refusal, TypeError):
        detail = f"{type(obj).__name__} is not a buffer; use the method with the lower-case name"
    else:
        detail = f"{refusal}; it must be contiguous, and writable to receive"
    raise errors.error(ERR_BUFFER, detail, kind) from None
