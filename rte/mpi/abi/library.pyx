"""What Python asks of libmpi. Importing this loads the library."""

cimport cython
from libc.stdio cimport fflush, stdout

from rte.mpi.binding.core cimport progress
from rte.mpi.binding.core.comm_state cimport BaseCommState
from rte.mpi.binding.core.handle cimport state_for
from rte.mpi.binding.requests.operation cimport Operation
from rte.mpi.binding.requests.status cimport Status

from rte.mpi.base import errors
from rte.mpi.base.handle_values import HANDLE_VALUES
from rte.mpi.binding.core import process

cdef extern from *:
    """
    extern int *const MPI_UNWEIGHTED, *const MPI_WEIGHTS_EMPTY;
    """
    int* MPI_UNWEIGHTED
    int* MPI_WEIGHTS_EMPTY

cdef enum:
    MOST_AWAITED = 16

UNWEIGHTED, WEIGHTS_EMPTY = <size_t>MPI_UNWEIGHTED, <size_t>MPI_WEIGHTS_EMPTY


def current_call():
    """The name of the C call that this thread is in, or ""."""
    return rte_c_call().name.decode() if rte_c_call().name != NULL else ""


def flush_output():
    with nogil:
        fflush(stdout)


def embeds_python():
    return rte_libmpi_embeds_python()


def set_phase(bint initialized, bint finalized, bint running, bint watched, int thread_level):
    cdef Phase phase = Phase(initialized, finalized, running, watched, thread_level)
    rte_libmpi_set_phase(&phase)


def end_python():
    rte_libmpi_end_python()


def predefine_type(int handle, str element):
    rte_libmpi_predefine_type(handle, element.encode())


def is_pinned(int datatype):
    return rte_libmpi_is_pinned(datatype)


def keep_window(int window, BaseCommState state not None):
    rte_libmpi_keep_window(window, state.communicator)


def keep_operation(int op, size_t function, state=None):
    """``state`` is for a function that takes one."""
    rte_libmpi_keep_operation(op, <void*>function, state is not None, <void*><size_t>(state or 0))


def numbers_of(str kind):
    """Those of all objects of a kind such as "COMM", but for the predefined ones."""
    cdef uint32_t cursor = 0, null = HANDLE_VALUES[f"{kind}_NULL"]
    numbers = []
    while number := rte_next_handle(&cursor):
        if number >> 26 & 15 == null >> 26:
            numbers.append(number)
    return numbers


# Attributes

def owns_keyval(keyval):
    return type(keyval) is int and keyval >> 31 == -1 and rte_libmpi_owns_keyval(keyval)


def find_attribute(int handle, int keyval):
    cdef void* value = NULL
    return <size_t>value if rte_libmpi_find_attribute(handle, keyval, &value) else None


def copy_attributes(int original, int duplicate):
    with nogil:
        code = rte_libmpi_copy_attributes(original, duplicate)
    if code:
        raise errors.error(code, "the copy function of an attribute failed")


def delete_attributes(int handle):
    with nogil:
        code = rte_libmpi_delete_attributes(handle)
    if code:
        raise errors.error(code, "the delete function of an attribute failed")


# Requests

@cython.final
cdef class OperationOfC(Operation):
    """Lets Python drive a request that C has made, as in a Waitall that has requests of both."""

    cdef CRequest* request
    cdef readonly object comm_state

    cpdef start(self):
        self.active = True
        with nogil:
            rte_libmpi_request_start(self.request)
        progress.serve()

    cpdef bint is_done(self) except -1:
        return not self.active or rte_libmpi_request_is_done(self.request)

    cpdef report(self, Status status):
        cdef Outcome outcome
        rte_libmpi_request_outcome(self.request, &outcome)
        status.fill(outcome.source, outcome.tag, outcome.size)
        status.error, status.cancelled = outcome.error, outcome.is_cancelled

    cpdef object finish(self):
        cdef Outcome outcome
        cdef char[LONGEST_DETAIL] detail
        rte_libmpi_request_outcome(self.request, &outcome)
        if outcome.error:
            rte_libmpi_request_explain(self.request, detail)
        rte_libmpi_request_conclude(self.request)
        if outcome.error:
            fail = self.comm_state.fail if self.comm_state else errors.error
            raise fail(outcome.error, detail.decode())

    cpdef cancel(self):
        if self.active:
            rte_libmpi_request_cancel(self.request)

    def abandon(self):
        if self.active or self.persistent:
            self.active = self.persistent = False
            rte_libmpi_request_abandon(self.request)

    def waits(self):
        cdef Awaited[MOST_AWAITED] listed
        if not self.active:
            return []
        cdef int count = rte_libmpi_request_awaits(self.request, listed, MOST_AWAITED)
        return [
            (
                "send" if listed[i].sends else "recv",
                process.if_met(listed[i].peer.number) if listed[i].peer != NULL else None,
                listed[i].tag if listed[i].has_tag else None,
                listed[i].size,
            )
            for i in range(count)
        ]


cdef object operation_for(CRequest* request):
    return describe(OperationOfC.__new__(OperationOfC), request)


cdef OperationOfC describe(OperationOfC made, CRequest* request):
    cdef uint32_t comm = rte_libmpi_request_comm(request)
    made.request = request
    made.active = rte_libmpi_request_is_active(request)
    made.persistent = rte_libmpi_request_is_persistent(request)
    is_freed = rte_handle_object(comm) == NULL
    made.comm_state = None if is_freed else state_for("COMM", comm)
    return made


cdef dict persistent = {}  # by number, for good: C writes to them, and uses its numbers again


def adopt(str kind, uint32_t number):
    """The state for a handle that the engine's table does not have."""
    cdef CRequest* request = rte_libmpi_request(number) if kind == "REQUEST" else NULL
    if request == NULL:
        return None
    if not rte_libmpi_request_is_persistent(request):
        return operation_for(request)
    cdef OperationOfC operation = persistent.setdefault(number, OperationOfC.__new__(OperationOfC))
    rte_libmpi_request_mirror(request, &operation.active)
    return describe(operation, request)
