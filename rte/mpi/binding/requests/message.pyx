"""Probes, and the messages that a matched probe sets aside."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport uint32_t

from rte.mpi.binding cimport engine
from rte.mpi.binding.core.comm_state cimport state_of, check_running
from rte.mpi.binding.core.endpoint cimport plugins
from rte.mpi.binding.core.handle cimport refer, state_in
from rte.mpi.binding.engine cimport ANY_SOURCE, ANY_TAG, PROC_NULL, Frame, Transfer
from rte.mpi.binding.requests.operation cimport Operation
from rte.mpi.binding.requests.p2p_request cimport (
    RECEIVE_BUFFER, RECEIVE_OBJECT, Mode, PointToPointRequest, new_receive, probe,
)
from rte.mpi.binding.requests.request cimport NULL_NUMBER, request_for

from rte.mpi.base import errors
from rte.mpi.base.constants import ERR_REQUEST
from rte.mpi.binding.core.handle import predefine


cdef class Matched:
    cdef Transfer* message  # NULL once received
    cdef bint is_given_back  # by an interrupted receive: any receive can take it, and so can we
    cdef Frame frame
    cdef uint32_t serial
    cdef readonly BaseCommState comm_state
    cdef object __weakref__


cdef class NothingReceived(Operation):
    cpdef report(self, Status status):
        status.fill(PROC_NULL, ANY_TAG, 0)


cdef Matched NO_PROC = Matched()


cdef class Message(Handle):
    """A message that a probe has matched. No other receive can take it."""

    _kind = "MESSAGE"

    @classmethod
    def Probe(
        cls, Handle comm not None, int source=ANY_SOURCE, int tag=ANY_TAG, Status status=None
    ):
        """Wait for a message, and set it aside."""
        return match(cls, state_of(comm), source, tag, status, "Mprobe")

    @classmethod
    def Iprobe(
        cls, Handle comm not None, int source=ANY_SOURCE, int tag=ANY_TAG, Status status=None
    ):
        """Set a message aside, or return None if none has come."""
        return match(cls, state_of(comm), source, tag, status, None)

    def Recv(self, buf, Status status=None):
        """Receive the message into a buffer."""
        receive_now(self, buf, RECEIVE_BUFFER, status, "Recv")

    def Irecv(self, buf):
        """Start receiving the message into a buffer."""
        return request_for(receive(self, buf, RECEIVE_BUFFER))

    @classmethod
    def probe(cls, comm, source=ANY_SOURCE, tag=ANY_TAG, status=None):
        """The same as Probe."""
        return cls.Probe(comm, source, tag, status)

    @classmethod
    def iprobe(cls, comm, source=ANY_SOURCE, tag=ANY_TAG, status=None):
        """The same as Iprobe."""
        return cls.Iprobe(comm, source, tag, status)

    def recv(self, Status status=None):
        """Receive the message as an object."""
        return receive_now(self, None, RECEIVE_OBJECT, status, "recv")

    def irecv(self):
        """Start receiving the message as an object."""
        return request_for(receive(self, None, RECEIVE_OBJECT))

    def free(self):
        """Become MESSAGE_NULL if this is MESSAGE_NO_PROC. Any other message must be received."""
        if state_in(self) is NO_PROC:
            self._release()


MESSAGE_NULL = predefine("MESSAGE_NULL", Message())
MESSAGE_NO_PROC = predefine("MESSAGE_NO_PROC", Message._of(NO_PROC))


cdef Message match(
    object kind, BaseCommState comm_state, int source, int tag, Status status, str call
):
    cdef Matched matched = NO_PROC
    cdef PointToPointRequest pattern = new_receive(comm_state, None, source, tag, RECEIVE_OBJECT)
    if pattern.no_peer:
        look(comm_state, source, tag, status, call)
    else:
        matched = Matched.__new__(Matched)
        matched.comm_state, matched.message = comm_state, probe(pattern, status, True, call)
        if matched.message == NULL:
            return None
        matched.frame, matched.serial = matched.message.frame, matched.message.serial
    try:
        handle = kind._of(matched)
        if plugins.simulator == NULL:
            PyErr_CheckSignals()  # or a handler would raise as we return, and drop the message
    except BaseException:
        if matched.message != NULL:
            engine.put_back(matched.message)
            matched.message = NULL
        raise
    return handle


cdef bint look(BaseCommState comm_state, int source, int tag, Status status, str call) except -1:
    cdef PointToPointRequest pattern = new_receive(comm_state, None, source, tag, RECEIVE_OBJECT)
    if pattern.no_peer and status is not None:
        pattern.report(status)
    return pattern.no_peer or probe(pattern, status, False, call) != NULL


cdef Operation receive(Message handle, object buf, Mode mode):
    cdef PointToPointRequest p2p_request
    cdef Transfer* message
    check_running()
    cdef Matched matched = handle._live()
    if matched is NO_PROC:
        handle._release()
        return NothingReceived()
    p2p_request = new_receive(
        matched.comm_state, buf, matched.frame.source, matched.frame.tag, mode
    )
    with cython.critical_section(matched):
        message = matched.message
        if matched.is_given_back:
            message = engine.take_again(&matched.frame, matched.serial)
        if message != NULL:
            matched.message, matched.is_given_back = NULL, False
    if message == NULL:
        raise errors.error(ERR_REQUEST, "the message has already been received")
    refer(handle, None, NULL_NUMBER)
    p2p_request.start_matched(message)
    return p2p_request


cdef object receive_now(Message handle, object buf, Mode mode, Status status, str call):
    matched = state_in(handle)
    cdef Operation operation = receive(handle, buf, mode)
    try:
        return operation.wait(status, call)
    except BaseException:
        if (
            type(operation) is PointToPointRequest
            and (<PointToPointRequest>operation).transfer.cancelled
        ):
            handle._state, (<Matched>matched).is_given_back = matched, True
        raise
