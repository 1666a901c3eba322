cimport cython
from libc.stdint cimport int32_t, uint32_t

cdef extern from *:
    const bint FREE_THREADED "CYTHON_COMPILING_IN_CPYTHON_FREETHREADING"


# It begins as mpi4py's objects do, for extensions that were compiled against those. So it can have
# no cdef method: their table would come first.
cdef class Handle:
    cdef uint32_t ob_mpi    # the number that C reads and may write; 0 until it has one
    cdef uint32_t flags     # stays 0: a file's number is as wide as a pointer
    cdef object __weakref__
    cdef object ob_buf      # where an extension may keep a request's buffer

    cdef object referent    # read it through `state_in`
    cdef uint32_t referent_number   # what we last saw in `ob_mpi`


@cython.final
cdef class Entry:
    cdef str kind
    cdef uint32_t number
    cdef object state       # for a request, a message or an error handler, a weak reference to it


cdef Handle handle_of(type cls, object state)
cdef int destroy(Handle handle) except -1
cdef int32_t number_of(Handle handle) except? -1
cdef object state_for(str kind, uint32_t number)
cdef uint32_t* address_of_number(Handle handle) except NULL
cdef int follow_number(Handle handle) except -1


cdef inline object state_in(Handle handle):
    """What ``_state`` is in Python."""
    if FREE_THREADED:
        with cython.critical_section(handle):  # one thread may cancel what another completes
            return state_in_locked(handle)
    return state_in_locked(handle)


cdef inline object state_in_locked(Handle handle):
    if handle.ob_mpi != handle.referent_number:
        follow_number(handle)
    return handle.referent


cdef inline void refer(Handle handle, object state, uint32_t number) noexcept:
    with cython.critical_section(handle):
        handle.referent = state
        handle.ob_mpi = handle.referent_number = number
