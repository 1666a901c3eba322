"""What a completed receive or a probe tells of its message."""

from cpython.buffer cimport PyBuffer_FillInfo

from rte.mpi.binding.buffers.layout cimport Layout
from rte.mpi.binding.engine cimport ANY_SOURCE, ANY_TAG

from rte.mpi.base.constants import F_STATUS_SIZE, UNDEFINED

cdef tuple FIELDS = ("source", "tag", "error", "count", "cancelled")


cdef class BaseStatus:
    pass


cdef class Fields:
    """Lends out a status's memory."""

    cdef Status status

    def __init__(self, Status status not None):
        self.status = status

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(
            view, self, &self.status.count_low, F_STATUS_SIZE * sizeof(int), False, flags
        )


cdef class Status(BaseStatus):
    """The source, tag and size of a message. ``count`` is in bytes."""

    def __cinit__(self, Status status=None):
        self.fill(ANY_SOURCE, ANY_TAG, 0)
        if status is not None:
            self.fill(status.source, status.tag, status.count)
            self.error, self.cancelled = status.error, status.cancelled

    cdef void fill(self, int source, int tag, int64_t count) noexcept:
        self.source, self.tag, self.error = source, tag, 0
        self.count_low, self.count_high_and_cancelled = <uint32_t>count, count >> 32 << 1

    @property
    def count(self):
        """The message's size in bytes."""
        return <int64_t>self.count_high_and_cancelled >> 1 << 32 | self.count_low

    @count.setter
    def count(self, int64_t count):
        self.count_low = <uint32_t>count
        self.count_high_and_cancelled = count >> 32 << 1 | self.count_high_and_cancelled & 1

    @property
    def cancelled(self):
        """Whether the request was cancelled."""
        return <bint>(self.count_high_and_cancelled & 1)

    @cancelled.setter
    def cancelled(self, bint flag):
        self.count_high_and_cancelled = self.count_high_and_cancelled >> 1 << 1 | flag

    def __eq__(self, other):
        if not isinstance(other, Status):
            return NotImplemented
        return self.__getstate__() == other.__getstate__()

    def __repr__(self):
        return f"<MPI.Status source={self.source} tag={self.tag} count={self.count}>"

    def __reduce__(self):
        return type(self), (), self.__getstate__()

    def __getstate__(self):
        return {field: getattr(self, field) for field in FIELDS}

    def __setstate__(self, state):
        for field in FIELDS:
            setattr(self, field, state[field])

    def Get_source(self):
        """Return the sender's rank."""
        return self.source

    def Set_source(self, int source):
        """Set the sender's rank."""
        self.source = source

    def Get_tag(self):
        """Return the message's tag."""
        return self.tag

    def Set_tag(self, int tag):
        """Set the message's tag."""
        self.tag = tag

    def Get_error(self):
        """Return the error code."""
        return self.error

    def Set_error(self, int error):
        """Set the error code."""
        self.error = error

    def Get_count(self, datatype=None):
        """Return how many items of the datatype (BYTE by default) came, or UNDEFINED."""
        if datatype is None:
            return self.count
        cdef int64_t size = (<Layout?>datatype._live()).size, count = self.count
        if size == 0:
            return UNDEFINED if count else 0
        return UNDEFINED if count % size else count // size

    def Get_elements(self, datatype):
        """Return how many basic elements came, or UNDEFINED."""
        return datatype._live().elements_in(self.count)

    def Set_elements(self, datatype, count):
        """Set the size to that of so many basic elements."""
        self.count = datatype._live().size_of_elements(count)

    def tomemory(self):
        """Return a view of its fields as integers, which F_SOURCE and its kin index."""
        return memoryview(Fields(self)).cast("i")

    def py2f(self):
        """Return its fields as a list of integers."""
        return self.tomemory().tolist()

    @classmethod
    def f2py(cls, arg):
        """Return the status for which `py2f` gave this list."""
        status = cls()
        fields = status.tomemory()
        if len(arg) != len(fields):
            raise ValueError(f"a status has {len(fields)} integers, and there are {len(arg)}")
        for i in range(len(fields)):
            fields[i] = arg[i]
        return status

    def Is_cancelled(self):
        """Tell whether the request was cancelled."""
        return self.cancelled

    def Set_cancelled(self, bint flag):
        """Set whether the request was cancelled."""
        self.cancelled = flag
