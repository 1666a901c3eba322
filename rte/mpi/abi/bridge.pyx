"""Where libmpi enters Python. Importing this attaches the library to the runtime."""

from cpython.pylifecycle cimport Py_IsInitialized
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t, uint64_t

from rte.mpi.abi.library cimport (
    Bridge, CLayout, CRequest, Glue, operation_for, rte_c_call, rte_handle_object,
    rte_libmpi_attach,
)
from rte.mpi.binding.buffers.layout cimport Layout
from rte.mpi.binding.collective cimport Communicator
from rte.mpi.binding.core cimport progress
from rte.mpi.binding.core.comm_state cimport BaseCommState
from rte.mpi.binding.core.endpoint cimport plugins
from rte.mpi.binding.core.handle cimport Entry
from rte.mpi.binding.engine cimport bool

from rte.mpi.abi import attachment, calls, shutdown
from rte.mpi.environment import inquiry
from rte.mpi.runtime import lifecycle

cdef dict namespace = vars(calls)
cdef str GLUE_FILE = f"{calls.__path__[0]}/glue"  # tools know the runtime's frames by their files


cdef inline bint begin_call() noexcept:
    """Tell whether Python is shutting down."""
    if Py_IsInitialized():
        return False
    shutdown.allow_imports()
    return True


cdef inline void end_call(bint is_shutting_down) noexcept:
    if is_shutting_down:
        shutdown.withdraw_imports()


cdef int call(Glue* glue, int count, const int64_t* arguments) noexcept:
    if plugins.simulator == NULL:
        return run(glue, count, arguments)
    simulation = lifecycle.simulation
    simulation.hold_clock()
    cdef int code = run(glue, count, arguments)
    simulation.release_clock()
    return code


cdef int run(Glue* glue, int count, const int64_t* arguments) noexcept:
    cdef bint is_shutting_down = begin_call()
    try:
        if glue.compiled == NULL:
            defined = {}
            exec(compile(glue.source.decode(), GLUE_FILE, "exec"), namespace, defined)
            function, = defined.values()
            Py_INCREF(function)
            glue.compiled = <void*>function
        return (<object>glue.compiled)(*[arguments[i] for i in range(count)])
    except BaseException as failure:
        calls.failures.end_job(failure)
    finally:
        end_call(is_shutting_down)


cdef int fail(int handle, int code, const char* detail) noexcept:
    cdef bint is_shutting_down = begin_call()
    try:
        return calls.failures.report_from_c(handle, code, detail.decode())
    except BaseException as failure:
        calls.failures.end_job(failure)
    finally:
        end_call(is_shutting_down)


# The engine has the caller's buffers, so neither of these two can fail and return.

cdef void serve() noexcept:
    try:
        progress.serve()
    except BaseException as failure:
        calls.failures.end_job(failure)


cdef void wait(const uint64_t* word, uint64_t seen, CRequest** requests, int count) noexcept:
    cdef bint is_shutting_down = begin_call()
    try:
        operations = [operation_for(requests[i]) for i in range(count)]
        progress.wait(<uint64_t*>word, seen, operations, rte_c_call().name.decode())
    except BaseException as failure:
        calls.failures.end_job(failure)
    finally:
        end_call(is_shutting_down)


cdef double wall_time() noexcept:
    return inquiry.Wtime()


# These two read Python's objects with no GIL. An entry keeps its state until the object is freed.

cdef Communicator* communicator(int handle) noexcept nogil:
    cdef void* entry = rte_handle_object(handle)
    if entry == NULL:
        return NULL
    cdef void* state = <void*>(<Entry>entry).state
    return (<BaseCommState>state).communicator if (<BaseCommState>state).alive else NULL


cdef bool layout(int handle, CLayout* found) noexcept nogil:
    cdef void* entry = rte_handle_object(handle)
    if entry == NULL:
        return False
    cdef void* it = <void*>(<Entry>entry).state
    found.shape = NULL if (<Layout>it).contiguous else &(<Layout>it).shape
    found.size, found.extent = (<Layout>it).size, (<Layout>it).extent
    found.lb, found.true_lb = (<Layout>it).lb, (<Layout>it).true_lb
    found.is_committed = (<Layout>it).committed
    return True


cdef Bridge bridge
bridge.call = call
bridge.fail = fail
bridge.serve = serve
bridge.wait = wait
bridge.wall_time = wall_time
bridge.communicator = communicator
bridge.layout = layout
bridge.tools = <void**>&plugins.tools
rte_libmpi_attach(&bridge)
attachment.attach()
