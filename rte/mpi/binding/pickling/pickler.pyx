# cython: binding=False, always_allow_keywords=False
# (so that the Pickler calls plain C functions)
"""Writes the same bytes as ``pickle.dumps``, but leaves large arrays where they lie.

A Pickler hands its file each buffer of 64 KiB or more as it is, between the frames of the rest.
"""

cimport cython
from libc.stdint cimport int64_t
from libc.string cimport strcmp

from rte.mpi.binding.engine cimport ALIGNMENT_BITS
from rte.mpi.binding.memory_kinds cimport cuda_is_loaded

from _pickle import PickleBuffer, Pickler
from copyreg import dispatch_table

cdef extern from "Python.h":
    ctypedef struct PyTypeObject:
        const char* tp_name
    PyTypeObject* Py_TYPE(object obj)

cdef enum:
    PROTOCOL = 5
    LARGE = 64 * 1024


class OpenPickler(Pickler):
    """It takes attributes."""


@cython.final
cdef class Pieces:
    """A Pickler's file."""

    cdef list pieces
    cdef int64_t size
    cdef bint may_have_gpu
    cdef object array_data      # the PickleBuffer of the latest large array
    cdef uint8_t arrays         # see core.pxd
    cdef uint8_t others         # the same bits, for large buffers that are not arrays'

    def notice(self, obj):
        """Only these are known to take a view where the pickle says bytes or bytearray."""
        reduced = None
        if not strcmp(Py_TYPE(obj).tp_name, b"numpy.ndarray"):
            if obj.nbytes >= LARGE and type(obj) not in dispatch_table:
                reduced = obj.__reduce_ex__(PROTOCOL)
        elif self.may_have_gpu and hasattr(type(obj), "__cuda_array_interface__"):
            if type(obj) not in dispatch_table:
                from rte.mpi.binding.pickling import device_arrays

                reduced = device_arrays.reduce(obj)
        if reduced is None:
            return NotImplemented
        self.array_data = reduced[1][0]
        return reduced

    def write(self, piece):
        cdef uint8_t kind
        if type(piece) is not bytes:
            view = piece.raw() if type(piece) is PickleBuffer else memoryview(piece)
            kind = READONLY_ARRAYS if view.readonly else WRITABLE_ARRAYS
            if piece is not self.array_data:
                self.others |= kind
            else:
                self.arrays |= kind if self.arrays else kind | -self.size & ALIGNMENT_BITS
            piece = view
        elif self.pieces and len(<bytes>piece) >= LARGE and announces_bytes(self.pieces[-1], piece):
            self.others |= READONLY_ARRAYS
        self.pieces.append(piece)
        self.size += len(piece)


cdef bint announces_bytes(object before, bytes piece) except -1:
    """Whether the piece is a bytes object, and not a frame or a text."""
    cdef object size = len(piece)
    opcode, width = (b"\x8e", 8) if size >> 32 else (b"B", 4)  # BINBYTES8, BINBYTES
    header = opcode + size.to_bytes(width, "little")
    return before[-len(header):] == header


cdef tuple idle = None  # making a Pickler takes longer than pickling a small object
cdef object idle_lock = object()


cdef list pickle_in_pieces(object obj, uint8_t* arrays):
    """Return the pickle as bytes and views, and describe its large arrays as core.pxd tells."""
    global idle
    cdef Pieces file
    cdef list pieces = []
    cdef tuple pair
    with cython.critical_section(idle_lock):
        pair, idle = idle, None
    if pair is None:
        file = Pieces.__new__(Pieces)
        pair = OpenPickler(file, PROTOCOL), file
        pair[0].reducer_override = file.notice
    pickler, file = pair
    file.pieces, file.size, file.arrays, file.others = pieces, 0, 0, 0
    file.may_have_gpu = cuda_is_loaded()
    pickler.dump(obj)
    arrays[0] = file.arrays & ~file.others
    if not arrays[0] & ~ALIGNMENT_BITS:
        arrays[0] = 0
    pickler.memo, file.pieces, file.array_data = {}, None, None
    with cython.critical_section(idle_lock):
        idle = pair
    return pieces
