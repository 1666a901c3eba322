# The start of a NumPy array, which is part of NumPy's ABI. Reading it is several times as fast as
# the buffer protocol, which writes out a format on every call.

from cpython.object cimport PyObject

cdef extern from *:
    """
    struct ndarray {
        PyObject_HEAD
        char *data;
        int ndim;
        Py_ssize_t *shape, *strides;
        PyObject *base, *dtype;
        int flags;
    };
    """
    struct NdArray "ndarray":
        char* data
        int ndim
        Py_ssize_t* shape
        PyObject* dtype
        int flags

cdef enum:
    C_OR_FORTRAN_ORDER = 0x3
    ALIGNED = 0x100
    WRITEABLE = 0x400


cdef inline bint is_usable(const NdArray* array, bint writable) noexcept:
    """The sign bit marks an array that warns when it is written."""
    cdef int needed = ALIGNED | WRITEABLE * writable
    return array.flags > 0 and array.flags & C_OR_FORTRAN_ORDER and array.flags & needed == needed


cdef inline Py_ssize_t item_count(const NdArray* array) noexcept:
    cdef Py_ssize_t count = 1
    cdef int axis
    for axis in range(array.ndim):
        count *= array.shape[axis]
    return count
