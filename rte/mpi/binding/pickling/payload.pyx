"""Python objects as messages.

A payload is the object's pickle, byte for byte. Large NumPy arrays in it are sent from where they
lie, and the receiver's arrays use the message's own memory.
"""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memmove

from rte.mpi.binding cimport engine
from rte.mpi.binding.buffers.layout cimport Layout
from rte.mpi.binding.core.endpoint cimport plugins
from rte.mpi.binding.engine cimport ALIGNMENT_BITS, pack, plain
from rte.mpi.binding.pickling.pickler cimport READONLY_ARRAYS, WRITABLE_ARRAYS, pickle_in_pieces
from rte.mpi.binding.pickling.small cimport dump_small, is_scalar, load_small

import os
from _pickle import dumps as standard_dumps
from _pickle import loads as standard_loads

from rte.mpi.binding.buffers.memory import buffer
from rte.mpi.binding.core import clock

cdef enum:
    ALIGNMENT = 16  # as malloc's
    LARGE = 64 * 1024
    HIGHEST_PROTOCOL = 5

cdef enum:  # opcodes; see `pickletools`
    BINBYTES = 0x42
    BINUNICODE = 0x58
    BINUNICODE8 = 0x8D
    BINBYTES8 = 0x8E
    FRAME = 0x95
    BYTEARRAY8 = 0x96

cdef bytes NEXT_BUFFER = b"\x97"
cdef bytes WITHOUT_ARGUMENT = b"\x94\x85\x86\x87(.)]}NRabestu"

cdef object default_protocol = int(os.environ.get("MPI4PY_PICKLE_PROTOCOL", HIGHEST_PROTOCOL))
cdef object default_threshold = int(os.environ.get("MPI4PY_PICKLE_THRESHOLD", 256 * 1024))


cdef class Pickle:
    """How objects are serialized. Call ``MPI.pickle.__init__(dumps, loads)`` to change it."""

    cdef object _dumps, _loads, _protocol
    cdef Py_ssize_t _threshold

    def __cinit__(self):
        Pickle.__init__(self)

    def __init__(self, dumps=None, loads=None, protocol=None, threshold=None):
        with cython.critical_section(self):
            self._dumps = dumps or standard_dumps
            self._loads = loads or standard_loads
        self.PROTOCOL = protocol
        self.THRESHOLD = threshold

    @property
    def PROTOCOL(self):
        """The protocol that ``dumps`` is given, if any."""
        with cython.critical_section(self):
            return self._protocol

    @PROTOCOL.setter
    def PROTOCOL(self, protocol):
        if protocol is None and self._dumps is standard_dumps:
            protocol = default_protocol
        with cython.critical_section(self):
            self._protocol = protocol

    @property
    def THRESHOLD(self):
        """`dumps_oob` keeps buffers of this many bytes or more out of the pickle."""
        return self._threshold

    @THRESHOLD.setter
    def THRESHOLD(self, threshold):
        self._threshold = default_threshold if threshold is None else threshold

    def dumps(self, obj):
        """Serialize an object."""
        with cython.critical_section(self):
            dumps, protocol = self._dumps, self._protocol
        return dumps(obj) if protocol is None else dumps(obj, protocol)

    def loads(self, data):
        """Rebuild an object."""
        return self.loader()(data)

    def dumps_oob(self, obj):
        """Serialize an object into a pickle and a list of its large buffers."""
        cdef LargeBuffers large = LargeBuffers.__new__(LargeBuffers)
        large.threshold = self._threshold
        with cython.critical_section(self):
            dumps, protocol = self._dumps, self._protocol
        protocol = HIGHEST_PROTOCOL if protocol is None or 0 <= protocol < 5 else protocol
        return dumps(obj, protocol, buffer_callback=large), [*map(buffer, large.views or ())]

    def loads_oob(self, data, buffers):
        """Rebuild an object from what `dumps_oob` gave."""
        return self.loader()(data, buffers=buffers)

    @cython.critical_section
    cdef object loader(self):
        return self._loads


@cython.final
@cython.no_gc
cdef class LargeBuffers:
    """A ``buffer_callback`` that keeps the large ones out of the pickle."""

    cdef Py_ssize_t threshold
    cdef list views

    def __call__(self, candidate):
        view = candidate.raw()
        if len(view) < self.threshold:
            return True
        self.views = self.views or []
        self.views.append(view)
        return False


cdef Pickle settings = Pickle()
pickle = settings


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Payload:
    """A message's bytes: either in `memory` of its own, or borrowed from `source`."""

    def __dealloc__(self):
        engine.give_back_block(self.memory, self.span.size)

    def __getbuffer__(self, Py_buffer* view, int flags):
        if self.span.shape != NULL:
            raise BufferError("the payload is scattered")
        PyBuffer_FillInfo(view, self, self.span.base, self.span.size, self.memory == NULL, flags)

    cpdef object load(self):
        """Rebuild the object. It may share our memory, so first finish sending this on."""
        if not self.arrays and settings._loads is standard_loads:
            small = load_small(<uint8_t*>self.span.base, self.span.size)
            if small is not NotImplemented:
                return small
        return unpickle(self) if plugins.simulator == NULL else clock.compute(unpickle, self)

    cdef object load_arrays(self):
        """Cut the arrays out of the pickle, and give them to it as out-of-band buffers."""
        cdef int64_t opcode, start, size, shift, taken = 0
        cdef char* data
        cdef Span array
        self.undo_moves()
        found, whole, rest, buffers = find_arrays(self), memoryview(self), [], []
        for opcode, start, size, _ in found:
            rest += whole[taken:opcode], NEXT_BUFFER
            taken = start + size
        stream, taken = b"".join([*rest, whole[taken:]]), 0
        self.moves = []
        for _, start, size, is_writable in found:
            data = self.span.base + start
            shift = <size_t>data % ALIGNMENT
            if start - shift < taken:  # no room to move it
                array = plain(data, size)
                view = memoryview(copy_of(&array))
            else:
                view = whole[start - shift : start - shift + size]
                if shift:
                    self.moves.append((start, size, PyBytes_FromStringAndSize(data - shift, shift)))
                    with nogil:
                        memmove(data - shift, data, size)
            buffers.append(view if is_writable else view.toreadonly())
            taken = start + size
        return standard_loads(stream, buffers=buffers)

    cdef int undo_moves(self) except -1:
        """Make it the pickle that came again."""
        cdef int64_t start, size
        cdef bytes covered
        while self.moves:
            start, size, covered = self.moves.pop()
            memmove(self.span.base + start, self.span.base + start - len(covered), size)
            memcpy(self.span.base + start - len(covered), <char*>covered, len(covered))
        return 0


cdef object unpickle(Payload payload):
    if payload.arrays and payload.memory == NULL:
        return unpickle(snapshot_of(payload))
    if settings._loads is not standard_loads:
        return settings.loader()(buffer(payload))
    if payload.arrays:
        return payload.load_arrays()
    if type(payload.source) is bytes:
        return standard_loads(payload.source)
    if payload.span.size >= LARGE:
        return standard_loads(payload)
    return standard_loads(PyBytes_FromStringAndSize(payload.span.base, payload.span.size))


cdef list find_arrays(Payload payload):
    """Each as ``(opcode's offset, data's offset, size, is writable)``. They lie between frames."""
    cdef unsigned char* data = <unsigned char*>payload.span.base
    cdef int64_t size, start, at = 2  # after PROTO
    cdef int width, kind, i
    cdef list found = []
    while at < payload.span.size:
        if data[at] in (FRAME, BYTEARRAY8, BINBYTES8, BINUNICODE8):
            width = 8
        elif data[at] in (BINBYTES, BINUNICODE):
            width = 4
        elif <char>data[at] in WITHOUT_ARGUMENT:  # up to three bytes get no frame
            width = 0
        else:
            break  # any further arrays stay in the pickle, and are copied
        size, start = 0, at + 1 + width
        for i in range(width):
            size |= <int64_t>data[at + 1 + i] << 8 * i
        kind = WRITABLE_ARRAYS * (data[at] == BYTEARRAY8)
        kind |= READONLY_ARRAYS * (data[at] in (BINBYTES, BINBYTES8))
        if kind & payload.arrays:
            found.append((at, start, size, kind == WRITABLE_ARRAYS))
        at = start + size
    return found


cpdef Payload dump(object obj, bint snapshot=False):
    """Serialize an object. Without ``snapshot``, it must not change until the send is done."""
    if is_standard() and (data := dump_small(obj)) is not None:
        return borrow(<bytes>data)
    if plugins.simulator == NULL:
        return pickled(obj, snapshot)
    return clock.compute(pickled, obj, snapshot)


cdef Payload pickled(object obj, bint snapshot):
    cdef uint8_t arrays
    if not is_standard():
        return borrow(bytes(settings.dumps(obj)))
    cdef list pieces = pickle_in_pieces(obj, &arrays)
    if not arrays:
        return borrow(<bytes>pieces[0] if len(pieces) == 1 else b"".join(pieces))
    cdef Payload payload = gather(pieces, arrays)
    return snapshot_of(payload) if snapshot else payload


cdef inline Payload borrow(bytes data):
    cdef Payload payload = Payload.__new__(Payload)
    payload.source, payload.span = data, plain(<char*>data, len(data))
    return payload


cdef inline bint is_standard() noexcept:
    return (
        settings._dumps is standard_dumps
        and settings._loads is standard_loads
        and settings._protocol == HIGHEST_PROTOCOL
    )


cdef bint is_own_copy(object obj) noexcept:
    """Whether nobody could tell the object from one that has been through a message."""
    return is_scalar(obj) and is_standard()


cdef Payload gather(list pieces, uint8_t arrays):
    cdef Py_buffer* view
    views, runs = [memoryview(piece) for piece in pieces], []
    for each in views:
        view = PyMemoryView_GET_BUFFER(each)
        runs.append((<size_t>view.buf, 1, 0, view.len))
    cdef Layout layout = Layout(runs)
    cdef Payload payload = payload_at(layout.span(NULL, 1), NULL, arrays)
    payload.source = views, layout
    return payload


cdef Payload snapshot_of(Payload payload):
    return packed_copy(&payload.span, payload.arrays)


cdef Payload copy_of(const Span* span):
    return packed_copy(span, 0)


cdef Payload packed_copy(const Span* span, uint8_t arrays):
    cdef char* memory = <char*>engine.take_block(span.size + (arrays & ALIGNMENT_BITS))
    if memory == NULL:
        raise MemoryError
    with nogil:
        pack(span, 0, memory + (arrays & ALIGNMENT_BITS), span.size)
    return payload_at(plain(memory + (arrays & ALIGNMENT_BITS), span.size), memory, arrays)


cdef Payload payload_at(Span span, void* memory, uint8_t arrays):
    """It takes over `memory`, which `room` gave, unless that is NULL."""
    cdef Payload payload = Payload.__new__(Payload)
    payload.span, payload.memory, payload.arrays = span, memory, arrays
    return payload
