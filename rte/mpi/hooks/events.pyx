"""What tools are told: calls, the messages within them, and the requests that they complete.

hooks.pyx makes a Call the current one of its thread. What the engine then reports through its
`tool_hooks` belongs to that call. A thread with none is the runtime's own, and one that runs a
tool's code is muted: nothing that those do is an event.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.ref cimport Py_XDECREF, Py_XINCREF

from rte.mpi.binding cimport engine
from rte.mpi.binding.collective cimport LoggedMessage, Schedule
from rte.mpi.binding.core.endpoint cimport ToolHooks, plugins
from rte.mpi.binding.engine cimport LANES, PARTITION_LANE, USER_LANE, Frame, Peer
from rte.mpi.binding.requests.collective cimport Collective
from rte.mpi.binding.requests.p2p_request cimport BUFFERED, RECEIVE_BUFFER, PointToPointRequest
from rte.mpi.hooks.footprint cimport bytes_in_and_out

from rte.mpi.comm.communicator import Intercomm, Intracomm

cdef extern from *:
    """
    static __thread union { void* aligned; char bytes[32]; } thread_storage;
    """
    char thread_storage     # holds a Thread; Cython cannot declare a variable of each thread

cdef bint is_on = False, wants_arguments = False, is_paused = False
cdef bint wants_internals = False
cdef ToolHooks tool_hooks
cdef object tools_lock = object()
cdef tuple observers = ()
cdef uint32_t calls = 0
cdef int threads = 0


@cython.final
cdef class Site:
    """An MPI function, or a region, at one line of the program."""

    def __init__(self, str name, str kind, int traits, str file, int line, str caller):
        self.name, self.kind, self.traits = name, kind, traits
        self.file, self.line, self.caller = file, line, caller


@cython.final
cdef class Roll:
    """What is kept for each communicator that a tool has seen."""


cdef Roll roll_of(BaseCommState comm_state):
    """For observers, whose caller holds `tools_lock`."""
    cdef Roll roll = comm_state.roll
    if roll is None:
        comm_state.roll = roll = Roll()
    return roll


cdef object handle_of(BaseCommState comm_state):
    if comm_state is None or not comm_state.alive:
        return None
    return (Intercomm if comm_state.is_inter else Intracomm)._of(comm_state)


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Call:
    """See rte.tools.Call. `_completed` is the call that started the last request it completed."""

    @property
    def name(self):
        return self._site.name

    @property
    def file(self):
        return self._site.file

    @property
    def line(self):
        return self._site.line

    @property
    def comm(self):
        return handle_of(self._comm_state)

    @property
    def peer(self):
        return None if self.partner == ABSENT else self.partner

    @property
    def tag(self):
        return None if self.label == ABSENT else self.label

    @property
    def time(self):
        return self.latest / 1e9

    def __repr__(self):
        return f"<{self._site.name} at {self._site.file}:{self._site.line}>"


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Message:
    """See rte.tools.Message."""

    @property
    def comm(self):
        return handle_of(self._comm_state)

    @property
    def world_peer(self):
        return self._comm_state.endpoints[self.peer].world_rank

    @property
    def time(self):
        return self.moment / 1e9

    def __repr__(self):
        way = "from" if self.is_received else "to"
        return f"<{self.size} bytes {way} rank {self.peer} with tag {self.tag}>"


cdef class Observer:
    cdef int begin(self, Call call) except -1:
        return 0

    cdef int end(self, Call call) except -1:
        return 0

    cdef int message(self, Message message) except -1:
        return 0

    cdef int completed(self, Call call, Call origin) except -1:
        return 0


cdef class Relay(Observer):
    """Relay(tool, in_depth=False): tells a tool written in Python, with its thread muted.

    `in_depth` adds the runtime's own messages, and each call's arguments.
    """

    cdef object tool

    def __init__(self, tool, bint in_depth=False):
        self.tool, self.wants_internals, self.wants_arguments = tool, in_depth, in_depth

    cdef int begin(self, Call call) except -1:
        if call._site.traits & REGION:
            return run_muted(self.tool.enter_region, call._site.name)
        return run_muted(self.tool.begin, call)

    cdef int end(self, Call call) except -1:
        if call._site.traits & REGION:
            return run_muted(self.tool.exit_region, call._site.name)
        return run_muted(self.tool.end, call)

    cdef int message(self, Message message) except -1:
        return run_muted(self.tool.received if message.is_received else self.tool.sent, message)


cdef int run_muted(object function, object argument) except -1:
    cdef Thread outer = mute()
    try:
        function(argument)
    finally:
        unmute(outer)
    return 0


def unseen(function):
    """Call a function, and show no tool the MPI calls that it makes."""
    cdef Thread outer = mute()
    try:
        return function()
    finally:
        unmute(outer)


def watch(stack):
    """Make these the observers. The first is the outermost: first at a begin, and last at an end."""
    global observers, is_on, wants_internals, wants_arguments
    cdef Observer each
    with cython.critical_section(tools_lock):
        observers = tuple(stack)
        is_on = len(observers) > 0
        wants_internals = any([each.wants_internals for each in observers])
        wants_arguments = any([each.wants_arguments for each in observers])
    plugins.tools = &tool_hooks  # never NULL again: operations under way still report


# The current call

cdef Thread* this_thread() noexcept:
    return <Thread*>&thread_storage


cdef inline Call current():
    cdef PyObject* call = this_thread().call
    return None if call == NULL else <Call>call


cdef Thread mute() noexcept:
    """Return what `unmute` takes."""
    cdef Thread* thread = this_thread()
    cdef Thread former = thread[0]
    thread.call, thread.is_muted = NULL, True
    return former


cdef void unmute(Thread former) noexcept:
    this_thread()[0] = former


cdef Call new_call(Site site, Thread* thread):
    global calls, threads
    cdef Call call = Call.__new__(Call)
    with cython.critical_section(tools_lock):
        if not thread.number:
            thread.number = threads = threads + 1
        calls = calls + 1 if calls < 0xFFFF_FFFFU else 1
        call._site, call.number, call.thread = site, calls, thread.number - 1
    call.partner = call.label = ABSENT
    call.began = call.latest = engine.clock()
    return call


cdef int announce_begin(Call call) except -1:
    with cython.critical_section(tools_lock):
        for observer in observers:
            (<Observer>observer).begin(call)
    return 0


cdef int announce_end(Call call) except -1:
    if not call.has_ended:
        call.latest = engine.clock()
    with cython.critical_section(tools_lock):
        for observer in reversed(observers):
            (<Observer>observer).end(call)
    if wants_arguments:  # a request keeps the call, and must not keep these
        call._arguments = call._keywords = None
    return 0


cdef void set_origin(Operation operation, Call call) noexcept:
    cdef PyObject* former = operation.origin
    operation.origin = <PyObject*>call
    Py_XINCREF(operation.origin)
    Py_XDECREF(former)


# What the engine reports

cdef inline int rank_of(Peer* peer, BaseCommState comm_state, int guess) except -1:
    if 0 <= guess < comm_state.remote_size and comm_state.peer(guess) == peer:
        return guess
    return comm_state.endpoints.rank_of(peer.number)


cdef inline Message describe(
    Call cause, BaseCommState comm_state, const Frame* frame, uint32_t serial
):
    """None for a message that no tool wants."""
    cdef bint is_users = cause._site.traits & CARRIES and (
        frame.context % LANES in (USER_LANE, PARTITION_LANE)
    )
    if not is_users and (
        frame.context - comm_state.context >= LANES  # one of mpi_check's notes
        or not (wants_internals or cause._site.traits & ON_OBJECTS)
    ):
        return None
    cdef Message message = Message.__new__(Message)
    message._comm_state = comm_state
    message.tag, message.size, message.serial = frame.tag, frame.length, serial
    message._is_internal = not is_users
    return message


cdef int announce_message(Message message, Call call) except -1:
    if call is not None:
        message.within = call.number
        if not message._is_internal or call._site.traits & ON_OBJECTS:
            if message.is_received:
                call.received += message.size
            else:
                call.sent += message.size
    with cython.critical_section(tools_lock):
        for observer in observers:
            if not message._is_internal or (<Observer>observer).wants_internals:
                (<Observer>observer).message(message)
    return 0


cdef int on_sent(object comm_state, Peer* peer, const Frame* frame, uint32_t serial) except -1:
    """It is dated to the call's last reading of the clock, which is sure to precede its arrival."""
    cdef Call call = current()
    cdef Message message = None if call is None else describe(
        call, <BaseCommState>comm_state, frame, serial
    )
    if message is None:
        return 0
    message.peer, message.moment = rank_of(peer, <BaseCommState>comm_state, call.partner), call.latest
    return announce_message(message, call)


cdef int on_started(object p2p_request) except -1:
    cdef PointToPointRequest it = <PointToPointRequest>p2p_request
    cdef Call call = current()
    cdef Frame frame = it.envelope
    if call is None or it.no_peer or it.mode == BUFFERED:  # Bsend's copy reports for itself
        return 0
    if it.mode < RECEIVE_BUFFER:
        frame.length = it.span.size
        return on_sent(it.comm_state, it.peer, &frame, it.transfer.serial)
    if it.origin == NULL or (<Call>it.origin).number != call.number:
        set_origin(it, call)
    return 0


cdef int on_finished(object p2p_request) except -1:
    cdef PointToPointRequest it = <PointToPointRequest>p2p_request
    if it.mode < RECEIVE_BUFFER or it.no_peer or it.transfer.cancelled or is_paused:
        return 0
    if this_thread().is_muted:
        return 0
    cdef Call origin = <Call>it.origin, call = current()
    cdef Message message = describe(origin, it.comm_state, &it.transfer.frame, it.transfer.serial)
    if message is None:
        return 0
    message.peer = rank_of(it.transfer.peer, it.comm_state, it.transfer.frame.source)
    message.is_received, message.posted_in = True, origin.number
    message.moment = call.latest if call is not None and call.has_ended else engine.clock()
    if call is not None:
        # Once a buffer of the program's is full, no call waits any more. That spares a reading.
        call.latest = message.moment
        call.has_ended = it.mode == RECEIVE_BUFFER and not message._is_internal
        if call._site.traits & FINDS and not message._is_internal:
            call.partner, call.label = message.peer, message.tag
    return announce_message(message, call)


cdef int on_probed(int source, int tag) except -1:
    cdef Call call = current()
    if call is not None and call._site.traits & FINDS:
        call.partner, call.label = source, tag
    return 0


cdef int on_collective_starts(object collective) except -1:
    cdef Collective it = <Collective>collective
    cdef Call call = current()
    PyMem_Free(it.schedule.log)
    it.schedule.log, it.schedule.logged = NULL, 0
    if call is None:
        return 0
    if call._site.traits & ON_BUFFERS:
        taken, stored = bytes_in_and_out(it)
        call.sent += taken
        call.received += stored
    if wants_internals:
        it.schedule.log = <LoggedMessage*>PyMem_Calloc(
            it.schedule.plan.step_count * it.schedule.passes, sizeof(LoggedMessage)
        )
        if it.schedule.log == NULL:
            raise MemoryError
    return 0


cdef int on_collective_finished(object collective) except -1:
    cdef Collective it = <Collective>collective
    cdef Schedule* schedule = it.schedule
    cdef Call call = current()
    cdef Call origin = call if it.origin == NULL else <Call>it.origin
    cdef Message message
    cdef LoggedMessage passage
    for passage in schedule.log[:0 if is_paused else schedule.logged]:
        message = Message.__new__(Message)
        message._comm_state = it.comm_state
        message.peer = it.comm_state.endpoints.rank_of(passage.peer.number)
        message.tag, message.size, message.serial = schedule.tag, passage.size, passage.serial
        message._is_internal, message.is_received = True, passage.receive != NULL
        message.moment = passage.time
        message.posted_in = 0 if origin is None else origin.number
        announce_message(message, call if message.is_received else origin)
    return 0


cdef int on_concluded(object operation) except -1:
    cdef Call call = current()
    if call is not None:
        call._completed = <Call>(<Operation>operation).origin
        with cython.critical_section(tools_lock):
            for observer in observers:
                (<Observer>observer).completed(call, call._completed)
    return 0


tool_hooks.sent_at_once = on_sent
tool_hooks.started = on_started
tool_hooks.finished = on_finished
tool_hooks.probed = on_probed
tool_hooks.collective_starts = on_collective_starts
tool_hooks.collective_finished = on_collective_finished
tool_hooks.concluded = on_concluded
