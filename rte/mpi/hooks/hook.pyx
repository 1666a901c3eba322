"""The one hook point: a Hook takes the place of an MPI function or method once a tool asks.

It tells the program's calls from the runtime's own by the caller's frame. Compiled code has no
frame, so a call from the very frame of the call under way is the runtime's too. The C
library's calls are the program's.
"""

cimport cython
from cpython.long cimport PyLong_AsLongAndOverflow
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF, Py_XINCREF
from libc.limits cimport INT_MAX

import functools
import os
from types import MethodType

from rte.mpi.binding.buffers.region cimport parse
from rte.mpi.binding.core.comm_state cimport BaseCommState
from rte.mpi.binding.core.handle cimport Handle, state_in
from rte.mpi.binding.requests.operation cimport Operation
from rte.mpi.binding.requests.request cimport Request
from rte.mpi.hooks cimport events
from rte.mpi.hooks.events cimport (
    ABSENT, CARRIES, FINDS, NAMES, ON_BUFFERS, ON_OBJECTS, REGION, Call, Site, Thread,
)

from rte.mpi.comm import communicator
from rte.mpi.context import state as comm_states
from rte.mpi.hooks import c_sites

cdef extern from "Python.h":
    """
    static void call_through_field(PyObject* instance, void* field) {
        PyTypeObject* type = Py_TYPE(instance);
        type->tp_vectorcall_offset = (char*)field - (char*)instance;
        type->tp_call = PyVectorcall_Call;
        type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR;
    }
    """
    ctypedef struct PyFrameObject
    ctypedef struct PyCodeObject
    void call_through_field(object instance, void* field)
    PyFrameObject* PyEval_GetFrame()
    PyFrameObject* PyFrame_GetBack(PyFrameObject* frame)
    PyCodeObject* PyFrame_GetCode(PyFrameObject* frame)
    int PyFrame_GetLasti(PyFrameObject* frame)
    int PyFrame_GetLineNumber(PyFrameObject* frame)
    Py_ssize_t PyVectorcall_NARGS(size_t flagged)
    object PyObject_Vectorcall(object function, PyObject** values, size_t flagged, PyObject* names)
    # These two let a call that succeeds pass with none of the cost of a `try`.
    PyObject* attempt "PyObject_Vectorcall" (
        object function, PyObject** values, size_t flagged, PyObject* names
    )
    object outcome "(PyObject*)" (PyObject* result)

cdef enum:
    REMEMBERED = 4096       # places in the program

cdef enum Role:             # of the functions that need more than their arguments read
    PLAIN, ON_REQUEST, START, START_ALL, PCONTROL, FINALIZE

cdef struct Place:
    PyObject* code
    int instruction
    void* hook
    PyObject* site

cdef struct Arguments:
    PyObject** values
    Py_ssize_t count        # of those given by position
    PyObject* names         # of the rest

cdef object Intracomm = communicator.Intracomm, CommState = comm_states.CommState
cdef Place[REMEMBERED] places
cdef dict sites = {}
cdef Site RUNTIME = Site("", "", 0, "", 0, "")
cdef Site LIBRARY = Site("", "", 0, "", 0, "")  # mpi4py's helpers, which stand for their caller
cdef Site FROM_C = Site("", "", 0, "", 0, "")
cdef str RUNTIME_FILES = os.path.dirname(os.path.dirname(__file__)) + os.sep
cdef str LIBRARY_FILES = os.path.join("", "mpi4py", "util", "")

cdef dict ROLES = {
    "on request": ON_REQUEST, "start": START, "start all": START_ALL, "pcontrol": PCONTROL,
    "finalize": FINALIZE, "": PLAIN,
}
cdef dict TRAITS = {
    "carries": CARRIES, "finds": FINDS, "on buffers": ON_BUFFERS, "on objects": ON_OBJECTS,
    "names": NAMES,
}


@cython.final
cdef class Parameter:
    """Parameter(position, name, default): where a call has one of its arguments."""

    cdef Py_ssize_t position
    cdef str name
    cdef object default

    def __init__(self, Py_ssize_t position, str name, default):
        self.position, self.name, self.default = position, name, default

    cdef inline object read(self, Arguments* given):
        cdef Py_ssize_t i
        if self.position < given.count:
            return <object>given.values[self.position]
        for i in range(len(<tuple>given.names) if given.names != NULL else 0):
            if <str>(<tuple>given.names)[i] == self.name:
                return <object>given.values[given.count + i]
        return self.default

    cdef inline int read_number(self, Arguments* given) except? -1:
        """A wrong argument is for the call itself to refuse."""
        cdef int overflow = 0
        value = self.read(given)
        cdef long number = PyLong_AsLongAndOverflow(value, &overflow) if type(value) is int else -1
        return <int>number if 0 <= number <= INT_MAX else any_number(value)


cdef int any_number(object value) except? -1:
    try:
        return value
    except (TypeError, OverflowError):
        return ABSENT


@cython.final
cdef class Hook:
    """Hook(function). The program's calls go on to `interceptor`, and the runtime's do not."""

    cdef void* entry
    cdef readonly object function
    cdef public object interceptor
    cdef str name, kind
    cdef int traits
    cdef Role role
    cdef Parameter subject, peer, tag, requests, outgoing, incoming
    cdef dict __dict__

    def __init__(self, function):
        self.entry, self.function, self.interceptor = <void*>call_hook, function, function
        call_through_field(self, &self.entry)
        functools.update_wrapper(self, function)

    def __get__(self, instance, owner):
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self):
        return self.__qualname__

    def __repr__(self):
        return repr(self.function)

    def show_as(
        self, str name, str kind, str role, traits, *, Parameter subject, Parameter peer,
        Parameter tag, Parameter requests, Parameter outgoing, Parameter incoming,
    ):
        """Show its calls to the observers. rte.tools.catalogue explains the words."""
        self.name, self.kind, self.role = name, kind, ROLES[role]
        self.traits = sum([TRAITS[trait] for trait in traits])
        self.subject, self.peer, self.tag, self.requests = subject, peer, tag, requests
        self.outgoing, self.incoming = outgoing, incoming


cdef object call_hook(Hook hook, PyObject** values, size_t flagged, PyObject* names):
    cdef PyFrameObject* frame = PyEval_GetFrame()
    cdef Thread* thread = events.this_thread()
    cdef PyObject* outer = thread.call
    cdef bint is_nested = outer != NULL and (<Call>outer).frame == frame
    cdef Site site = RUNTIME if is_nested else site_of(hook, frame)
    if site is RUNTIME:
        return PyObject_Vectorcall(hook.function, values, flagged, names)
    cdef Arguments given = Arguments(values, PyVectorcall_NARGS(flagged), names)
    if not events.is_on or hook.name is None or thread.is_muted:
        return PyObject_Vectorcall(hook.interceptor, values, flagged, names)
    if events.is_paused:
        if not (hook.role == FINALIZE or hook.role == PCONTROL and hook.tag.read_number(&given)):
            return PyObject_Vectorcall(hook.interceptor, values, flagged, names)
        events.is_paused = False

    cdef Call call = events.new_call(site_in_c(hook, frame) if site is FROM_C else site, thread)
    call.frame = frame
    read_arguments(hook, call, &given)
    events.announce_begin(call)
    cdef unsigned collectives = collectives_on(call)
    thread.call = <PyObject*>call
    cdef PyObject* returned = attempt(hook.interceptor, values, flagged, names)
    thread.call = outer
    if collectives_on(call) != collectives:
        call.collective = collectives + 1
    if returned == NULL:
        return end_in_failure(call)
    result = outcome(returned)
    read_result(hook, call, &given, result)
    events.announce_end(call)
    if hook.role == FINALIZE:
        events.is_on = False
    return result


cdef object end_in_failure(Call call):
    call._failed = True
    try:
        return outcome(NULL)  # raises the call's exception
    finally:
        events.announce_end(call)


cdef inline int read_arguments(Hook hook, Call call, Arguments* given) except -1:
    if hook.subject is not None:
        subject = hook.subject.read(given)
        if type(subject) is Intracomm or isinstance(subject, Handle):
            read_subject(hook, call, state_in(<Handle>subject))
    if hook.peer is not None:
        call.partner = hook.peer.read_number(given)
    if hook.tag is not None:
        call.label = hook.tag.read_number(given)
    if hook.requests is not None:
        requests = hook.requests.read(given)
        if isinstance(requests, (list, tuple)):
            call.requests = len(requests)
            for request in requests if hook.role == START_ALL else ():
                if isinstance(request, Request):
                    restart(state_in(<Request>request), call)
    if events.wants_arguments:
        keywords = <tuple>given.names if given.names != NULL else ()
        values = [<object>given.values[i] for i in range(given.count + len(keywords))]
        call._arguments = tuple(values[:given.count])
        call._keywords = dict(zip(keywords, values[given.count:]))
    return 0


cdef inline int read_subject(Hook hook, Call call, object state) except -1:
    cdef Call origin
    if hook.role in (ON_REQUEST, START):
        call.requests = 1
        if state is not None and (<Operation>state).origin != NULL:
            origin = <Call>(<Operation>state).origin
            call._comm_state = origin._comm_state
            call.partner, call.label = origin.partner, origin.label
        if hook.role == START:
            restart(state, call)
    else:
        if type(state) is not CommState:  # that of a message, a window or a file
            state = getattr(state, "comm_state", None) or getattr(state, "group", None)
        if type(state) is CommState and (<BaseCommState>state).communicator != NULL:
            call._comm_state = <BaseCommState>state
    return 0


cdef int restart(Operation operation, Call call) except -1:
    """Make a call a persistent request's origin. The request keeps its communicator and peer."""
    if operation is None or operation.active:
        return 0
    cdef Call origin = Call.__new__(Call), former
    origin._site, origin.number = call._site, call.number
    origin.partner = origin.label = ABSENT
    if operation.origin != NULL:
        former = <Call>operation.origin
        origin._comm_state = former._comm_state
        origin.partner, origin.label = former.partner, former.label
    events.set_origin(operation, origin)
    return 0


cdef inline int read_result(Hook hook, Call call, Arguments* given, object result) except -1:
    if type(result) is tuple and len(<tuple>result) == 2:  # Idup's communicator and request
        result = (<tuple>result)[1]
    if result is not None and isinstance(result, Request) and hook.kind != "completion":
        if state_in(<Request>result) is not None:
            events.set_origin(state_in(<Request>result), call)
    if hook.role == PCONTROL:
        events.is_paused = call.label == 0
    if call.partner >= 0 or call.partner == ABSENT:
        if hook.outgoing is not None:
            call.sent = size_of(hook.outgoing.read(given))
        if hook.incoming is not None:
            call.received = size_of(hook.incoming.read(given))
    return 0


cdef object size_of(object buffer):
    return 0 if buffer is None else parse(buffer, False, 1).size


# Places in the program

cdef inline Site site_of(Hook hook, PyFrameObject* frame):
    if frame == NULL:  # as in an exit handler
        return site_at(hook.name, hook.kind, hook.traits, NULL)
    cdef PyObject* code = <PyObject*>PyFrame_GetCode(frame)
    Py_XDECREF(code)  # the frame keeps it
    cdef int instruction = PyFrame_GetLasti(frame)
    cdef Place* place = &places[((<size_t>code >> 4) * 31 + instruction) % REMEMBERED]
    cdef Site site
    with cython.critical_section(events.tools_lock):
        if place.code == code and place.instruction == instruction and place.hook == <void*>hook:
            site = <Site>place.site
        else:
            site = remember(place, Place(code, instruction, <void*>hook, NULL), frame)
    return site if site is not LIBRARY else site_of_caller(hook, frame)


cdef Site remember(Place* place, Place new, PyFrameObject* frame):
    cdef Hook hook = <Hook>new.hook
    file = (<object>new.code).co_filename
    if file.startswith(c_sites.C_LIBRARY_FILES):
        site = FROM_C
    elif file.startswith(RUNTIME_FILES):
        site = RUNTIME
    elif LIBRARY_FILES in file:
        site = LIBRARY
    else:
        site = site_at(hook.name, hook.kind, hook.traits, frame)
    new.site = <PyObject*>site
    Py_XINCREF(new.code)  # or other code could get its address
    cdef PyObject* former = place.code
    place[0] = new
    Py_XDECREF(former)
    return site


cdef Site site_of_caller(Hook hook, PyFrameObject* frame):
    frame = PyFrame_GetBack(frame)
    try:
        return site_of(hook, frame)
    finally:
        Py_XDECREF(<PyObject*>frame)


cdef Site site_in_c(Hook hook, PyFrameObject* frame):
    file, line, caller = c_sites.current(<object>frame)
    key = hook.name, hook.kind, file, line or caller
    return sites.get(key) or sites.setdefault(
        key, Site(hook.name, hook.kind, hook.traits, file, line, caller)
    )


cdef Site site_at(str name, str kind, int traits, PyFrameObject* frame):
    file, line, caller = "", 0, ""
    if frame != NULL:
        code = (<object>frame).f_code
        file, line, caller = code.co_filename, PyFrame_GetLineNumber(frame), code.co_qualname
    key = name, kind, file, line
    return sites.get(key) or sites.setdefault(key, Site(name, kind, traits, file, line, caller))


# Spans that are not the call of a function

def open_region(str name, frame):
    """Return what `close` takes."""
    cdef Thread* thread = events.this_thread()
    if not events.is_on or events.is_paused or thread.is_muted:
        return None
    cdef Call call = events.new_call(site_at(name, "region", REGION, <PyFrameObject*>frame), thread)
    events.announce_begin(call)
    return call


def open_implied(str name, BaseCommState world, began=None):
    """For Init, which is over before there are tools, and a Finalize that nobody called."""
    cdef Call call = events.new_call(site_at(name, "environment", 0, NULL), events.this_thread())
    call._comm_state = world
    if began is not None:
        call.began = call.latest = began
    events.is_paused = False
    events.announce_begin(call)
    return call


def close(Call call):
    if call is not None and events.is_on:
        events.announce_end(call)


def is_in_finalize():
    cdef PyObject* call = events.this_thread().call
    return call != NULL and (<Call>call)._site.name == "Finalize"


cdef inline unsigned collectives_on(Call call) noexcept:
    if call._comm_state is None or call._comm_state.communicator == NULL:
        return 0
    return call._comm_state.communicator.collectives
