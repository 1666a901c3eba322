"""A communicator's point-to-point methods."""

from rte.mpi.binding.buffers.region cimport Region, parse
from rte.mpi.binding.core.comm_state cimport BaseCommState, state_of
from rte.mpi.binding.core.handle cimport Handle, state_in
from rte.mpi.binding.engine cimport ANY_SOURCE, ANY_TAG, PROC_NULL, copy, may_overlap
from rte.mpi.binding.pickling.payload cimport Payload, copy_of, dump
from rte.mpi.binding.requests.message cimport Message, look, match
from rte.mpi.binding.requests.operation cimport Batch
from rte.mpi.binding.requests.p2p_request cimport (
    BUFFERED, RECEIVE_BUFFER, RECEIVE_OBJECT, STANDARD, SYNCHRONOUS, UNBUFFERED, Mode,
    PointToPointRequest, begin_send, new_receive, new_send,
)
from rte.mpi.binding.requests.request cimport persistent_request_for, request_for
from rte.mpi.binding.requests.status cimport Status

cdef bint forked = False
cdef Mode standard = STANDARD


cdef class PointToPoint(Handle):
    _kind = "COMM"

    def Get_rank(self):
        """Return this process's rank."""
        return described(self).rank

    def Get_size(self):
        """Return the number of ranks."""
        return described(self).size

    @property
    def rank(self):
        """This process's rank."""
        return described(self).rank

    @property
    def size(self):
        """The number of ranks."""
        return described(self).size

    # Buffers

    def Send(self, buf, int dest, int tag=0):
        """Send a buffer. It may be reused on return; a large one waits for its receive."""
        send(self, buf, dest, tag, standard, "Send")

    def Ssend(self, buf, int dest, int tag=0):
        """Send a buffer, and wait until its receive has begun."""
        send(self, buf, dest, tag, SYNCHRONOUS, "Ssend")

    def Bsend(self, buf, int dest, int tag=0):
        """Send a copy of a buffer, without waiting."""
        send(self, buf, dest, tag, BUFFERED, "Bsend")

    def Rsend(self, buf, int dest, int tag=0):
        """Send a buffer whose receive is already posted."""
        send(self, buf, dest, tag, standard, "Rsend")

    def Recv(self, buf, int source=ANY_SOURCE, int tag=ANY_TAG, Status status=None):
        """Receive into a buffer."""
        begin_receive(self, buf, source, tag, RECEIVE_BUFFER).wait(status, "Recv")

    def Sendrecv(
        self, sendbuf, int dest, int sendtag=0,
        recvbuf=None, int source=ANY_SOURCE, int recvtag=ANY_TAG, Status status=None,
    ):
        """Send one buffer while receiving into another."""
        cdef BaseCommState comm_state = state_of(self)
        cdef PointToPointRequest incoming = new_receive(
            comm_state, recvbuf, source, recvtag, RECEIVE_BUFFER
        )
        exchange(incoming, apart_from(incoming, sendbuf, dest), dest, sendtag, status, "Sendrecv")

    def Sendrecv_replace(
        self, buf, int dest, int sendtag=0,
        int source=ANY_SOURCE, int recvtag=ANY_TAG, Status status=None,
    ):
        """Send a buffer, and receive into the same one."""
        cdef BaseCommState comm_state = state_of(self)
        cdef PointToPointRequest incoming = new_receive(
            comm_state, buf, source, recvtag, RECEIVE_BUFFER
        )
        cdef Payload before = snapshot(buf, dest)
        try:
            exchange(incoming, before, dest, sendtag, status, "Sendrecv_replace")
        except BaseException:
            if incoming.transfer.cancelled and before is not None:
                copy(&before.span, &incoming.span)  # what has come is left to the next receive
            raise

    def Isendrecv(
        self, sendbuf, int dest, int sendtag=0,
        recvbuf=None, int source=ANY_SOURCE, int recvtag=ANY_TAG,
    ):
        """Start a Sendrecv."""
        cdef BaseCommState comm_state = state_of(self)
        cdef PointToPointRequest incoming = new_receive(
            comm_state, recvbuf, source, recvtag, RECEIVE_BUFFER
        )
        data = apart_from(incoming, sendbuf, dest)
        return request_for(begin_exchange(incoming, data, dest, sendtag))

    def Isendrecv_replace(
        self, buf, int dest, int sendtag=0, int source=ANY_SOURCE, int recvtag=ANY_TAG
    ):
        """Start a Sendrecv_replace."""
        cdef BaseCommState comm_state = state_of(self)
        cdef PointToPointRequest incoming = new_receive(
            comm_state, buf, source, recvtag, RECEIVE_BUFFER
        )
        return request_for(begin_exchange(incoming, snapshot(buf, dest), dest, sendtag))

    def Isend(self, buf, int dest, int tag=0):
        """Start a Send."""
        return request_for(begin_send(state_of(self), buf, dest, tag, standard))

    def Issend(self, buf, int dest, int tag=0):
        """Start an Ssend."""
        return request_for(begin_send(state_of(self), buf, dest, tag, SYNCHRONOUS))

    def Ibsend(self, buf, int dest, int tag=0):
        """Start a Bsend."""
        return request_for(begin_send(state_of(self), buf, dest, tag, BUFFERED))

    def Irsend(self, buf, int dest, int tag=0):
        """Start an Rsend."""
        return request_for(begin_send(state_of(self), buf, dest, tag, standard))

    def Irecv(self, buf, int source=ANY_SOURCE, int tag=ANY_TAG):
        """Start a Recv."""
        return request_for(begin_receive(self, buf, source, tag, RECEIVE_BUFFER))

    def Send_init(self, buf, int dest, int tag=0):
        """Make a persistent Send."""
        return persistent_request_for(new_send(state_of(self), buf, dest, tag, standard))

    def Ssend_init(self, buf, int dest, int tag=0):
        """Make a persistent Ssend."""
        return persistent_request_for(new_send(state_of(self), buf, dest, tag, SYNCHRONOUS))

    def Bsend_init(self, buf, int dest, int tag=0):
        """Make a persistent Bsend."""
        return persistent_request_for(new_send(state_of(self), buf, dest, tag, BUFFERED))

    def Rsend_init(self, buf, int dest, int tag=0):
        """Make a persistent Rsend."""
        return persistent_request_for(new_send(state_of(self), buf, dest, tag, standard))

    def Recv_init(self, buf, int source=ANY_SOURCE, int tag=ANY_TAG):
        """Make a persistent Recv."""
        return persistent_request_for(
            new_receive(state_of(self), buf, source, tag, RECEIVE_BUFFER)
        )

    # Probes

    def Probe(self, int source=ANY_SOURCE, int tag=ANY_TAG, Status status=None):
        """Wait until a message could be received."""
        return look(state_of(self), source, tag, status, "Probe")

    def Iprobe(self, int source=ANY_SOURCE, int tag=ANY_TAG, Status status=None):
        """Tell whether a message could be received."""
        return look(state_of(self), source, tag, status, None)

    def Mprobe(self, int source=ANY_SOURCE, int tag=ANY_TAG, Status status=None):
        """Wait for a message, and set it aside as a Message."""
        return match(Message, state_of(self), source, tag, status, "Mprobe")

    def Improbe(self, int source=ANY_SOURCE, int tag=ANY_TAG, Status status=None):
        """Set a message aside as a Message, or return None if none has come."""
        return match(Message, state_of(self), source, tag, status, None)

    def probe(self, int source=ANY_SOURCE, int tag=ANY_TAG, Status status=None):
        """The same as Probe."""
        return look(state_of(self), source, tag, status, "probe")

    def iprobe(self, int source=ANY_SOURCE, int tag=ANY_TAG, Status status=None):
        """The same as Iprobe."""
        return look(state_of(self), source, tag, status, None)

    def mprobe(self, int source=ANY_SOURCE, int tag=ANY_TAG, Status status=None):
        """The same as Mprobe."""
        return match(Message, state_of(self), source, tag, status, "mprobe")

    def improbe(self, int source=ANY_SOURCE, int tag=ANY_TAG, Status status=None):
        """The same as Improbe."""
        return match(Message, state_of(self), source, tag, status, None)

    # Objects

    def send(self, obj, int dest, int tag=0):
        """Send an object."""
        send(self, dump_for(dest, obj, False), dest, tag, standard, "send")

    def ssend(self, obj, int dest, int tag=0):
        """Send an object, and wait until its receive has begun."""
        send(self, dump_for(dest, obj, False), dest, tag, SYNCHRONOUS, "ssend")

    def bsend(self, obj, int dest, int tag=0):
        """Send an object, without waiting."""
        send(self, dump_for(dest, obj, False), dest, tag, BUFFERED, "bsend")

    def recv(self, buf=None, int source=ANY_SOURCE, int tag=ANY_TAG, Status status=None):
        """Receive an object of any size. ``buf`` is not needed."""
        return begin_receive(self, deprecated(buf), source, tag, RECEIVE_OBJECT).wait(
            status, "recv"
        )

    def sendrecv(
        self, sendobj, int dest, int sendtag=0,
        recvbuf=None, int source=ANY_SOURCE, int recvtag=ANY_TAG, Status status=None,
    ):
        """Send one object while receiving another."""
        cdef BaseCommState comm_state = state_of(self)
        buf = deprecated(recvbuf)
        cdef PointToPointRequest incoming = new_receive(
            comm_state, buf, source, recvtag, RECEIVE_OBJECT
        )
        data = dump_for(dest, sendobj, False)
        return exchange(incoming, data, dest, sendtag, status, "sendrecv")

    def isend(self, obj, int dest, int tag=0):
        """Start sending an object as it is now."""
        data = dump_for(dest, obj, True)
        return request_for(begin_send(state_of(self), data, dest, tag, standard))

    def issend(self, obj, int dest, int tag=0):
        """Start an ssend of an object as it is now."""
        data = dump_for(dest, obj, True)
        return request_for(begin_send(state_of(self), data, dest, tag, SYNCHRONOUS))

    def ibsend(self, obj, int dest, int tag=0):
        """Start a bsend."""
        data = dump_for(dest, obj, False)
        return request_for(begin_send(state_of(self), data, dest, tag, BUFFERED))

    def irecv(self, buf=None, int source=ANY_SOURCE, int tag=ANY_TAG):
        """Start receiving an object of any size. If ``buf`` has room, the pickle goes there."""
        return request_for(begin_receive(self, for_pickle(buf), source, tag, RECEIVE_OBJECT))


def stop_buffering():
    """For mpi_check: from now on a standard send waits for its receive, however small it is."""
    global standard
    standard = UNBUFFERED


def note_fork():
    """This process is a rank's forked child. It cannot communicate, but may ask whose it is."""
    global forked
    forked = True


cdef inline BaseCommState described(Handle comm):
    if forked and (state := state_in(comm)) is not None:
        return <BaseCommState?>state
    return state_of(comm)


cdef inline int send(Handle comm, object data, int dest, int tag, Mode mode, str call) except -1:
    cdef PointToPointRequest outgoing = begin_send(state_of(comm), data, dest, tag, mode)
    if outgoing is not None:
        outgoing.wait(None, call)
    return 0


cdef inline PointToPointRequest begin_receive(
    Handle comm, object buf, int source, int tag, Mode mode
):
    cdef PointToPointRequest incoming = new_receive(state_of(comm), buf, source, tag, mode)
    incoming.start()
    return incoming


cdef object exchange(
    PointToPointRequest incoming, object data, int dest, int tag, Status status, str call
):
    cdef PointToPointRequest outgoing = begin_send(incoming.comm_state, data, dest, tag, standard)
    try:
        incoming.start()
        if outgoing is not None:
            outgoing.wait(None, call)
    except BaseException:
        incoming.withdraw()
        if outgoing is not None and outgoing.transfer.block == NULL:
            outgoing.withdraw()
        raise
    return incoming.wait(status, call)


cdef Batch begin_exchange(PointToPointRequest incoming, object data, int dest, int tag):
    cdef PointToPointRequest outgoing = begin_send(incoming.comm_state, data, dest, tag, standard)
    incoming.start()
    return Batch([incoming] if outgoing is None else [incoming, outgoing])


cdef inline Payload dump_for(int dest, object obj, bint snapshot):
    return dump(obj, snapshot) if dest != PROC_NULL else None


cdef inline object for_pickle(object buf):
    """The buffer argument for an object's receive. A size is not needed."""
    if buf is None or (hasattr(buf, "__index__") and not hasattr(buf, "__len__")):
        return None
    return buf, "B"


cdef inline object deprecated(object buf):
    """``comm.recv(0)`` looks as if it named a source, and takes a message from anyone."""
    if buf is not None:
        import warnings

        warnings.warn("the 'buf' argument is deprecated; to name a sender, say source=...")
    return for_pickle(buf)


cdef inline object apart_from(PointToPointRequest incoming, object buf, int dest):
    """What to send: a copy, if the receive could overwrite the buffer before it has gone."""
    if dest < 0:
        return buf
    cdef Region region = buf if type(buf) is Region else parse(buf, False, 1)
    return copy_of(&region.span) if may_overlap(&region.span, &incoming.span) else region


cdef object snapshot(object buf, int dest):
    if dest == PROC_NULL:
        return None
    cdef Region region = parse(buf, False, 1)
    return copy_of(&region.span)
