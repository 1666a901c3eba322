"""Python objects as messages.

A payload is a pickle. If the object holds large buffers, it is instead a header, the pickle and
those buffers, sent from where they lie; the receiver's arrays then use the message's own memory.
The header is 64-bit integers: the number of parts, and each one's length.
"""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.memoryview cimport PyMemoryView_GET_BUFFER

from . cimport room
from .layout cimport Layout, pack, plain
from .smallpickle cimport dump_small, is_scalar

import os
import struct
from _pickle import dumps as standard_dumps
from _pickle import loads as standard_loads

from rte.mpi.engine.memory import buffer

cdef enum:
    ALIGNMENT = 64  # of each part
    LARGE = 64 * 1024
    HIGHEST_PROTOCOL = 5

cdef bytes PADDING = bytes(ALIGNMENT)


cdef class Pickle:
    """How objects are serialized. Call ``MPI.pickle.__init__(dumps, loads)`` to change it."""

    cdef object _dumps, _loads, _protocol
    cdef Py_ssize_t _threshold

    def __init__(self, dumps=None, loads=None, protocol=None, threshold=None):
        self._dumps = dumps or standard_dumps
        self._loads = loads or standard_loads
        self.PROTOCOL = protocol
        self.THRESHOLD = threshold

    @property
    def PROTOCOL(self):
        """The protocol that ``dumps`` is given, if any."""
        return self._protocol

    @PROTOCOL.setter
    def PROTOCOL(self, protocol):
        if protocol is None and self._dumps is standard_dumps:
            protocol = int(os.environ.get("MPI4PY_PICKLE_PROTOCOL", HIGHEST_PROTOCOL))
        self._protocol = protocol

    @property
    def THRESHOLD(self):
        """Buffers of this many bytes or more travel outside the pickle."""
        return self._threshold

    @THRESHOLD.setter
    def THRESHOLD(self, threshold):
        if threshold is None:
            threshold = int(os.environ.get("MPI4PY_PICKLE_THRESHOLD", LARGE))
        self._threshold = threshold

    def dumps(self, obj):
        """Serialize an object."""
        return self._dumps(obj) if self._protocol is None else self._dumps(obj, self._protocol)

    def loads(self, data):
        """Rebuild an object."""
        return self._loads(data)

    def dumps_oob(self, obj):
        """Serialize an object into a pickle and a list of its large buffers."""
        cdef LargeBuffers large = LargeBuffers.__new__(LargeBuffers)
        large.threshold = self._threshold
        protocol = self._protocol
        protocol = HIGHEST_PROTOCOL if protocol is None or 0 <= protocol < 5 else protocol
        return self._dumps(obj, protocol, buffer_callback=large), [*map(buffer, large.views or ())]

    def loads_oob(self, data, buffers):
        """Rebuild an object from what `dumps_oob` gave."""
        return self._loads(data, buffers=buffers)


@cython.final
@cython.no_gc
@cython.freelist(4)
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
        room.give_back(self.memory, self.span.size)

    def __getbuffer__(self, Py_buffer* view, int flags):
        if self.memory == NULL:
            raise BufferError("a borrowed payload may be scattered")
        PyBuffer_FillInfo(view, self, self.memory, self.span.size, False, flags)

    cpdef object load(self):
        """Rebuild the object. It may share our memory, so first finish sending this on."""
        if self.in_parts:
            return (self if self.memory else copy_of(&self.span)).load_parts()
        if self.source is not None:
            return settings._loads(self.source)
        if self.span.size >= LARGE and settings._loads is standard_loads:
            return standard_loads(self)
        return settings._loads(PyBytes_FromStringAndSize(self.span.base, self.span.size))

    cdef object load_parts(self):
        cdef int64_t* header = <int64_t*>self.memory
        cdef int64_t i, start = (1 + header[0]) * sizeof(int64_t)
        whole, parts = memoryview(self), []
        for i in range(1, 1 + header[0]):
            start += padding_after(start)
            parts.append(whole[start : start + header[i]])
            start += header[i]
        return settings._loads(parts[0], buffers=parts[1:])


cpdef Payload dump(object obj, bint snapshot=False):
    """Serialize an object. Without ``snapshot``, it must not change until the send is done."""
    cdef Payload payload
    cdef LargeBuffers large
    if not is_standard():
        data = bytes(settings.dumps(obj))
    elif (data := dump_small(obj)) is None:
        large = LargeBuffers.__new__(LargeBuffers)
        large.threshold = settings._threshold
        data = standard_dumps(obj, settings._protocol, buffer_callback=large)
        if large.views:
            payload = gather([memoryview(data), *large.views])
            if snapshot:
                payload = copy_of(&payload.span)
            payload.in_parts = True
            return payload
    payload = Payload.__new__(Payload)
    payload.source = data
    payload.span = plain(<char*><bytes>data, len(<bytes>data))
    return payload


cdef inline bint is_standard() noexcept:
    """A program's own ``loads`` need not know of buffers that travel outside the pickle."""
    return (
        settings._dumps is standard_dumps
        and settings._loads is standard_loads
        and settings._protocol == HIGHEST_PROTOCOL
    )


cdef bint is_own_copy(object obj) noexcept:
    """Whether nobody could tell the object from one that has been through a message."""
    return is_scalar(obj) and is_standard()


cdef Payload gather(list parts):
    cdef Payload payload = Payload.__new__(Payload)
    cdef Py_buffer* view
    header = struct.pack(f"{1 + len(parts)}q", len(parts), *map(len, parts))
    parts, runs = [memoryview(header), *parts], []
    for part in parts:
        view = PyMemoryView_GET_BUFFER(part)
        runs.append((<size_t>view.buf, 1, 0, view.len))
        runs.append((<size_t><char*>PADDING, 1, 0, padding_after(view.len)))
    cdef Layout layout = Layout(runs)
    payload.source = parts, layout
    payload.span = layout.span(NULL, 1)
    return payload


cdef inline int64_t padding_after(int64_t size) noexcept:
    return (ALIGNMENT - size % ALIGNMENT) % ALIGNMENT


cdef Payload copy_of(const Span* span):
    cdef char* memory = <char*>room.take(span.size)
    if memory == NULL:
        raise MemoryError
    with nogil:
        pack(span, 0, memory, span.size)
    return adopt(plain(memory, span.size), False)


cdef Payload adopt(Span span, bint in_parts):
    """Take over memory that `room` gave."""
    cdef Payload payload = Payload.__new__(Payload)
    payload.span, payload.memory, payload.in_parts = span, span.base, in_parts
    return payload
