"""Writes and reads the pickle of a scalar, or of a small list, tuple or dict of scalars.

Most control messages are such, and setting up a Pickler or an Unpickler takes longer than sending
them. The bytes are those of ``pickle.dumps``, by which a program may size its buffer; `pickletools`
describes them.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcmp, memcpy

cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object text)
    void* PyUnicode_DATA(object text)

cdef enum:
    ROOM = 1024
    LONGEST_ITEM = 3 + 255  # opcode, length, text, MEMOIZE
    MOST_ITEMS = 999        # a Pickler writes more in batches
    MOST_MEMOIZED = 128
    HEADER = 11             # PROTO 5, FRAME and its length
    SHORTEST_FRAME = 4

cdef enum:  # opcodes
    MARK = 0x28
    STOP = 0x2E
    BINFLOAT = 0x47
    BININT = 0x4A
    BININT1 = 0x4B
    BININT2 = 0x4D
    NONE = 0x4E
    EMPTY_LIST = 0x5D
    APPEND = 0x61
    APPENDS = 0x65
    SETITEM = 0x73
    TUPLE = 0x74
    SETITEMS = 0x75
    EMPTY_DICT = 0x7D
    TUPLE1 = 0x85
    NEWTRUE = 0x88
    NEWFALSE = 0x89
    SHORT_BINUNICODE = 0x8C
    MEMOIZE = 0x94
    FRAME = 0x95

cdef struct Writer:
    int used
    int memoized
    void* memo[MOST_MEMOIZED]
    uint8_t data[ROOM + 2 * LONGEST_ITEM]


cdef bint is_scalar(object obj) noexcept:
    """Whether it is immutable and has no parts."""
    kind = type(obj)
    return obj is None or kind is int or kind is float or kind is bool or kind is str


cdef bytes dump_small(object obj):
    """None if the object is of any other kind."""
    if type(obj) is not dict and type(obj) is not list:
        return write_pickle(obj)
    with cython.critical_section(obj):  # its length must not change on the way
        return write_pickle(obj)


cdef bytes write_pickle(object obj):
    cdef Writer writer
    cdef Writer* out = &writer
    cdef Py_ssize_t count, size
    out.used, out.memoized = HEADER, 0
    if type(obj) is dict:
        count = len(<dict>obj)
        put(out, b"}\x94(", 2 + (count > 1))  # EMPTY_DICT, MEMOIZE, MARK
        out.memo[0], out.memoized = NULL, 1
        for key, value in (<dict>obj).items():
            if not (put_scalar(out, key) and put_scalar(out, value)):
                return None
        put(out, b"u" if count > 1 else b"s", count > 0)  # SETITEMS, SETITEM
    elif type(obj) is list:
        count = len(<list>obj)
        put(out, b"]\x94(", 2 + (count > 1))  # EMPTY_LIST, MEMOIZE, MARK
        out.memo[0], out.memoized = NULL, 1
        if count > MOST_ITEMS or not put_scalars(out, obj):
            return None
        put(out, b"e" if count > 1 else b"a", count > 0)  # APPENDS, APPEND
    elif type(obj) is tuple:
        count = len(<tuple>obj)
        put(out, b"(", count > 3)  # MARK
        if not put_scalars(out, obj):
            return None
        put(out, <char*>b")\x85\x86\x87t" + min(count, 4), 1)  # EMPTY_TUPLE, TUPLE1 to 3, TUPLE
        put(out, b"\x94", count > 0)  # MEMOIZE
    elif not put_scalar(out, obj):
        return None
    put(out, b".", 1)  # STOP

    size = out.used - HEADER
    cdef int start = 0 if size >= SHORTEST_FRAME else HEADER - 2
    out.used = start
    put(out, b"\x80\x05", 2)  # PROTO 5
    if size >= SHORTEST_FRAME:
        put(out, b"\x95", 1)  # FRAME
        put_bytes_of(out, size, 0, 8, 1)
    return PyBytes_FromStringAndSize(<char*>out.data + start, HEADER + size - start)


cdef inline bint put_scalars(Writer* out, object values) except -1:
    for value in values:
        if not put_scalar(out, value):
            return False
    return True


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
        put_integer(out, bits)
    elif type(obj) is float:
        number = obj
        memcpy(&bits, &number, 8)
        put(out, b"G", 1)  # BINFLOAT, which is big-endian
        put_bytes_of(out, bits, 7, 8, -1)
    elif type(obj) is str and PyUnicode_IS_ASCII(obj) and len(<str>obj) < 256:
        return put_text(out, <str>obj)
    elif obj is None or type(obj) is bool:
        put(out, b"N" if obj is None else b"\x88" if obj else b"\x89", 1)  # NONE, NEWTRUE, NEWFALSE
    else:
        return False
    return True


cdef inline void put_integer(Writer* out, int64_t value) noexcept:
    cdef int width = 4
    if 0 <= value < 1 << 16:
        width = 1 + (value > 255)
        put(out, b"K" if width == 1 else b"M", 1)  # BININT1, BININT2
    elif value == <int32_t>value:
        put(out, b"J", 1)  # BININT
    else:
        while value >> 8 * width - 1 not in (0, -1):
            width += 1
        put(out, b"\x8a", 1)  # LONG1
        put_bytes_of(out, width, 0, 1, 1)
    put_bytes_of(out, value, 0, width, 1)


cdef inline bint put_text(Writer* out, str text) noexcept:
    cdef int i
    for i in range(out.memoized):
        if out.memo[i] == <void*>text:
            put(out, b"h", 1)  # BINGET
            put_bytes_of(out, i, 0, 1, 1)
            return True
    if out.memoized == MOST_MEMOIZED:
        return False
    out.memo[out.memoized] = <void*>text
    out.memoized += 1
    put(out, b"\x8c", 1)  # SHORT_BINUNICODE
    put_bytes_of(out, len(text), 0, 1, 1)
    put(out, <char*>PyUnicode_DATA(text), len(text))
    put(out, b"\x94", 1)  # MEMOIZE
    return True


cdef inline void put(Writer* out, const char* data, int size) noexcept:
    memcpy(out.data + out.used, data, size)
    out.used += size


cdef inline void put_bytes_of(Writer* out, uint64_t bits, int first, int count, int step) noexcept:
    cdef int i
    for i in range(count):
        out.data[out.used + i] = bits >> 8 * (first + i * step)
    out.used += count


cdef object load_small(const uint8_t* data, Py_ssize_t size):
    """`NotImplemented` if the bytes are anything else."""
    if not 4 <= size <= ROOM or memcmp(data, <char*>b"\x80\x05", 2) or data[size - 1] != STOP:
        return NotImplemented
    cdef const uint8_t* stop = data + size - 1
    cdef const uint8_t* at = data + 2
    if at[0] == FRAME and size > HEADER and little_endian(at + 1, 8) == <uint64_t>(size - HEADER):
        at = data + HEADER
    cdef uint8_t container = 0
    if at[0] in (EMPTY_DICT, EMPTY_LIST) and at[1] == MEMOIZE:
        container, at = at[0], at + 2
    cdef bint marked = at[0] == MARK
    cdef list items = []
    at = read_scalars(at + marked, stop, items)

    cdef Py_ssize_t count = len(items), left = stop - at
    if container == EMPTY_LIST and left == 1:
        if at[0] == APPENDS if marked else at[0] == APPEND and count == 1:
            return items
    elif container == EMPTY_DICT and left == 1 and count % 2 == 0:
        if at[0] == SETITEMS if marked else at[0] == SETITEM and count == 2:
            return {items[i]: items[i + 1] for i in range(0, count, 2)}
    elif not container and left == 2 and at[1] == MEMOIZE:
        if at[0] == TUPLE if marked else 1 <= count <= 3 and at[0] == TUPLE1 + count - 1:
            return tuple(items)
    elif not (container or marked or left) and count == 1:
        return items[0]
    return NotImplemented


cdef const uint8_t* read_scalars(const uint8_t* at, const uint8_t* stop, list items) except NULL:
    """Return where they end. `stop` points at STOP, which is no scalar's opcode."""
    cdef double number
    cdef uint64_t bits
    cdef Py_ssize_t left
    cdef int i
    while True:
        left = stop - at
        if at[0] == BININT1 and left >= 2:
            items.append(at[1])
            at += 2
        elif at[0] == BININT2 and left >= 3:
            items.append(little_endian(at + 1, 2))
            at += 3
        elif at[0] == BININT and left >= 5:
            items.append(<int32_t>little_endian(at + 1, 4))
            at += 5
        elif at[0] == BINFLOAT and left >= 9:
            bits = 0
            for i in range(1, 9):  # it is big-endian
                bits = bits << 8 | at[i]
            memcpy(&number, &bits, 8)
            items.append(number)
            at += 9
        elif at[0] == SHORT_BINUNICODE and left >= 3 + at[1] and at[2 + at[1]] == MEMOIZE:
            items.append(PyUnicode_DecodeUTF8(<char*>at + 2, at[1], "surrogatepass"))
            at += 3 + at[1]
        elif at[0] in (NONE, NEWTRUE, NEWFALSE):
            items.append(None if at[0] == NONE else at[0] == NEWTRUE)
            at += 1
        else:
            return at


cdef inline uint64_t little_endian(const uint8_t* data, int width) noexcept:
    cdef uint64_t bits = 0
    cdef int i
    for i in range(width):
        bits |= <uint64_t>data[i] << 8 * i
    return bits
