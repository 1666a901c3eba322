from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from rte.mpi.binding.requests.status cimport Status


cdef class Operation:
    cdef uint64_t* done     # set by the engine; NULL where `is_done` decides
    cdef PyObject* origin   # for tools, the call that started it; untyped, to stay out of the GC
    cdef public bint active, persistent
    cdef public bint can_give_back  # it is a user's receive, and has not handed its message over
    cdef bint was_interrupted
    cdef bint is_held_up    # `is_done` has said yes only since a rank that might send has failed
    cdef object __weakref__

    cpdef start(self)
    cpdef bint is_done(self) except -1
    cpdef report(self, Status status)
    cpdef object finish(self)
    cpdef cancel(self)
    cpdef withdraw(self)
    cpdef forgo_result(self)
    cdef int proceed_in_background(self) except -1
    cdef void stop_borrowing(self) noexcept
    cdef int wait_until_done(self, str call) except -1
    cdef int wait_for_events(self, str call) except -1
    cdef void give_up(self) noexcept
    cdef object held_up_error(self)
    cpdef object wait(self, Status status=*, str call=*)


cdef class Batch(Operation):
    cdef readonly list parts
    cdef Py_ssize_t first_pending
