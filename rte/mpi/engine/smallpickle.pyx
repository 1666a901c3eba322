"""Writes the pickle of a scalar, or of a small list, tuple or dict of scalars.

Most control messages are such, and setting up a Pickler takes longer than sending them. The result
is an ordinary pickle, which the standard library reads; `pickletools` describes the opcodes.
"""

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy

cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object text)
    void* PyUnicode_DATA(object text)

cdef enum:
    ROOM = 1024
    LONGEST_ITEM = 2 + 255  # opcode, length, text

cdef struct Writer:
    int used
    uint8_t data[ROOM + 2 * LONGEST_ITEM]


cdef bint is_scalar(object obj) noexcept:
    """Whether it is immutable and has no parts."""
    kind = type(obj)
    return obj is None or kind is int or kind is float or kind is bool or kind is str


cdef bytes dump_small(object obj):
    """None if the object is of any other kind."""
    cdef Writer writer
    cdef Writer* out = &writer
    out.used = 0
    put(out, b"\x80\x05", 2)  # PROTO 5
    if type(obj) is dict:
        put(out, b"}(", 2)  # EMPTY_DICT, MARK
        for key, value in (<dict>obj).items():
            if not (put_scalar(out, key) and put_scalar(out, value)):
                return None
        put(out, b"u", 1)  # SETITEMS
    elif type(obj) is list or type(obj) is tuple:
        put(out, b"(", 1)  # MARK
        for value in obj:
            if not put_scalar(out, value):
                return None
        put(out, b"l" if type(obj) is list else b"t", 1)  # LIST, TUPLE
    elif not put_scalar(out, obj):
        return None
    put(out, b".", 1)  # STOP
    return PyBytes_FromStringAndSize(<char*>out.data, out.used)


cdef bint put_scalar(Writer* out, object obj) except -1:
    cdef int overflow
    cdef uint64_t bits
    cdef double number
    if out.used > ROOM:
        return False
    if type(obj) is int:
        bits = PyLong_AsLongLongAndOverflow(obj, &overflow)
        if overflow:
            return False
        if bits < 1ULL << 31:
            put(out, b"J", 1)  # BININT
            put_bytes_of(out, bits, 0, 4, 1)
        else:
            put(out, b"\x8a\x08", 2)  # LONG1, of 8 bytes
            put_bytes_of(out, bits, 0, 8, 1)
    elif type(obj) is float:
        number = obj
        memcpy(&bits, &number, 8)
        put(out, b"G", 1)  # BINFLOAT, which is big-endian
        put_bytes_of(out, bits, 7, 8, -1)
    elif type(obj) is str and PyUnicode_IS_ASCII(obj) and len(<str>obj) < 256:
        put(out, b"\x8c", 1)  # SHORT_BINUNICODE
        put_bytes_of(out, len(<str>obj), 0, 1, 1)
        put(out, <char*>PyUnicode_DATA(obj), len(<str>obj))
    elif obj is None or type(obj) is bool:
        put(out, b"N" if obj is None else b"\x88" if obj else b"\x89", 1)  # NONE, NEWTRUE, NEWFALSE
    else:
        return False
    return True


cdef inline void put(Writer* out, const char* data, int size) noexcept:
    memcpy(out.data + out.used, data, size)
    out.used += size


cdef inline void put_bytes_of(Writer* out, uint64_t bits, int first, int count, int step) noexcept:
    cdef int i
    for i in range(count):
        out.data[out.used + i] = bits >> 8 * (first + i * step)
    out.used += count
