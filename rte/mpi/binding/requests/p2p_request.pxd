from libc.stdint cimport int64_t

from rte.mpi.binding.core.comm_state cimport BaseCommState
from rte.mpi.binding.engine cimport Frame, Peer, Span, Transfer
from rte.mpi.binding.pickling.payload cimport Payload
from rte.mpi.binding.requests.operation cimport Operation
from rte.mpi.binding.requests.status cimport Status


cdef enum Mode:
    STANDARD, BUFFERED
    SYNCHRONOUS, UNBUFFERED  # the second is a standard send that mpi_check makes synchronous
    RECEIVE_BUFFER, RECEIVE_OBJECT, RECEIVE_PAYLOAD


cdef class PointToPointRequest(Operation):
    cdef Transfer transfer
    cdef readonly BaseCommState comm_state
    cdef Mode mode
    cdef Frame envelope
    cdef Peer* peer
    cdef Span span
    cdef object data        # keeps `span` alive
    cdef Payload payload    # the object's pickle, once it has come
    cdef bint no_peer
    cdef bint is_unread     # the object is not wanted

    cdef void reset(self) noexcept
    cdef int start_matched(self, Transfer* message) except -1
    cdef void post(self, Transfer* message) noexcept nogil
    cdef bint has_overflowed(self) noexcept
    cdef object load(self)


cdef PointToPointRequest new_send(
    BaseCommState comm_state, object data, int dest, int tag, Mode mode
)
cdef PointToPointRequest new_receive(
    BaseCommState comm_state, object buf, int source, int tag, Mode mode
)
cdef PointToPointRequest begin_send(
    BaseCommState comm_state, object data, int dest, int tag, Mode mode
)
cpdef PointToPointRequest send_payload(BaseCommState comm_state, Payload payload, int peer, int tag)
cpdef PointToPointRequest receive_payload(BaseCommState comm_state, int peer, int tag)
cdef Transfer* probe(PointToPointRequest pattern, Status status, bint take, str call) except? NULL
cdef PointToPointRequest begin_private(
    BaseCommState comm_state, Mode mode, int peer, int source, int tag, Span span, object owner
)
