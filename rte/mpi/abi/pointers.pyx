"""Reads and writes what C's pointers point to, and calls its functions. Addresses are integers."""

cimport cython
from libc.limits cimport INT_MAX, INT_MIN
from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memcpy

from rte.mpi.binding.core.handle cimport handle_of, state_for
from rte.mpi.binding.requests.status cimport Status

from rte.mpi.base.constants import ERR_ARG, ERR_COUNT, UNDEFINED
from rte.mpi.base.errors import Error, error

cdef extern from "Python.h":
    object PyUnicode_DecodeFSDefault(const char* text)

ctypedef int64_t word
ctypedef int (*Function)(word, word, word, word, word) noexcept nogil

cdef enum:
    STATUS_IGNORE = 1
    STATUS_SIZE = 5 * 4
    ERROR_SIZE = 4  # its last field


cdef inline char* followed(int64_t address) except NULL:
    if address == 0:
        raise error(ERR_ARG, "an argument is NULL")
    return <char*>address


cpdef int64_t load(int64_t address, int width) except? -1:
    cdef char* place = followed(address)
    return (<int32_t*>place)[0] if width == 4 else (<int64_t*>place)[0]


cpdef store(int64_t address, int width, int64_t value):
    """As the standard says, a count that does not fit becomes UNDEFINED."""
    cdef char* place = followed(address)
    if width == 8:
        (<int64_t*>place)[0] = value
    else:
        (<int32_t*>place)[0] = value if INT_MIN <= value <= INT_MAX else UNDEFINED


cpdef object_for(kind, int64_t number):
    """``kind.fromint(number)``, sooner."""
    cdef str name = kind._kind
    if name == "COMM":  # its class depends on its state
        return kind.fromint(number)
    return handle_of(kind, state_for(name, <uint32_t>number))


def object_or_null(kind, int64_t number):
    try:
        return object_for(kind, number)
    except Error:
        return kind()


def load_string(int64_t address):
    return PyUnicode_DecodeFSDefault(<char*>address) if address else None


def store_string(int64_t address, bytes text not None):
    memcpy(followed(address), <char*>text, len(text) + 1)


def new_status(int64_t address):
    """One for a call to fill in, or None if the caller ignores it."""
    return Status.__new__(Status) if address > STATUS_IGNORE else None


def load_status(int64_t address):
    cdef Status status = Status.__new__(Status)
    memcpy(&status.count_low, followed(address * (address != STATUS_IGNORE)), STATUS_SIZE)
    return status


def store_status(int64_t address, Status status, bint with_error=False):
    if status is not None:
        memcpy(<char*>address, &status.count_low, STATUS_SIZE - ERROR_SIZE * (not with_error))


def address_of_status(Status status not None):
    return <size_t>&status.count_low


@cython.final
cdef class Array:
    """Array(address, width, kind): of int, str or a class of handle, and of unknown length."""

    cdef readonly int64_t address
    cdef int width
    cdef object kind

    def __init__(self, int64_t address, int width, kind):
        self.address, self.width, self.kind = address, width, kind

    def __bool__(self):
        return self.address != 0

    def __getitem__(self, slice first not None):
        """``array[:n]`` is a list."""
        cdef int64_t i, count = first.stop
        if count < 0:
            raise error(ERR_COUNT, f"an array's length is {count}")
        numbers = [load(self.address + i * self.width, self.width) for i in range(count)]
        if self.kind is int:
            return numbers
        if self.kind is str:
            return list(map(load_string, numbers))
        return [object_for(self.kind, number) for number in numbers]

    def numbers(self, int64_t count):
        return Array(self.address, self.width, int)[:count]

    def store(self, values):
        cdef int64_t i
        for i, value in enumerate(values):
            number = value if self.kind is int else value.toint()
            store(self.address + i * self.width, self.width, number)


@cython.final
cdef class Cell:
    """Cell(value, width): a number that C gets by its address."""

    cdef int64_t room
    cdef int width

    def __init__(self, int64_t value, int width=4):
        self.width = width
        store(<size_t>&self.room, width, value)

    def __int__(self):
        return <size_t>&self.room

    @property
    def value(self):
        return load(<size_t>&self.room, self.width)


def invoke(int64_t function, word a=0, word b=0, word c=0, word d=0, word e=0):
    """Call a function of up to five integers or pointers, which go in registers, with no GIL."""
    with nogil:
        code = (<Function>function)(a, b, c, d, e)
    return code
