"""The messages of one collective on objects. rte.mpi.coll.objects decides what is said."""

cimport cython
from libc.stdint cimport uint32_t

from rte.mpi.binding cimport engine, recovery
from rte.mpi.binding.core.comm_state cimport BaseCommState
from rte.mpi.binding.core.endpoint cimport plugins
from rte.mpi.binding.engine cimport OBJECT_LANE, Frame, plain
from rte.mpi.binding.pickling.payload cimport Payload, dump, is_own_copy, payload_at
from rte.mpi.binding.requests.p2p_request cimport PointToPointRequest, receive_payload, send_payload

FEW = 4  # up to this many ranks, each talks to each


@cython.final
@cython.no_gc
@cython.freelist(2)
cdef class ObjectExchange:
    """ObjectExchange(comm_state, kind)

    `across` addresses the ranks that the communicator's own numbers do. The other methods address
    the local group, which differs only in an intercommunicator.
    """

    cdef BaseCommState comm_state
    cdef int tag, first_local
    cdef readonly int rank, size

    def __cinit__(self, BaseCommState comm_state not None, int kind):
        if recovery.tolerates_failures:
            comm_state.check_lane(OBJECT_LANE)
        self.comm_state, self.tag = comm_state, comm_state.next_tag(kind)
        self.first_local = comm_state.remote_size if comm_state.is_inter else 0
        self.rank, self.size = comm_state.rank, comm_state.size

    def across(self, sends=(), sources=()):
        """Send each ``(rank, payload)``, and return a payload from each source."""
        return self.exchange(sends, sources, 0)

    def within(self, sends=(), sources=()):
        return self.exchange(sends, sources, self.first_local)

    cpdef list to_each(self, Payload own):
        """Send every rank the same payload, and return each one's."""
        cdef int step, peer
        cdef list outgoing = [], incoming = [own] * self.size
        for step in range(1, self.size):
            peer = self.first_local + (self.rank + step) % self.size
            if not self.send_at_once(own, peer):
                outgoing.append(send_payload(self.comm_state, own, peer, self.tag))
            incoming[peer - self.first_local] = receive_payload(self.comm_state, peer, self.tag)
        return complete(outgoing, incoming)

    def concatenate(self, bytes record):
        """Return the records of all ranks, in their order."""
        if self.size <= FEW:
            return b"".join(self.to_each(payload_of(record)))
        parent, children = self.comm_state.place.tree()
        records = b"".join([record, *self.exchange((), children, self.first_local)])
        if parent is not None:
            sends = ((parent, payload_of(records)),)
            records = bytes(self.exchange(sends, (parent,), self.first_local)[0])
        whole = payload_of(records)
        self.exchange([(child, whole) for child in reversed(children)], (), self.first_local)
        return records

    def spread(self, obj, tree, Payload packed=None):
        """Return the object of the tree's root, which may give it already `packed`."""
        parent, children = tree
        cdef bint is_at_hand = parent is None and packed is None
        if is_at_hand:
            packed = dump(obj, True)  # our own copy, which others can read in one piece
        elif packed is None:
            packed = self.receive(parent)
        if children:
            self.exchange([(child, packed) for child in reversed(children)], (), self.first_local)
        return obj if is_at_hand and is_own_copy(obj) else packed.load()

    def fold(self, obj, combine, tree):
        """Combine the group's objects at the tree's root, in pairs: ((0 1) (2 3)) ((4 5) 6).

        The grouping is the same whatever the tree's radix, if that is a power of two.
        """
        cdef int ranks
        parent, children = tree
        if (children or parent is None) and not is_own_copy(obj):
            obj = dump(obj, False).load()  # the operation may change its operands
        cdef list totals = [obj], widths = [1]  # of runs of ranks that still lack an equal partner
        for child, ranks in children.items():
            obj = self.receive(child).load()
            while widths and widths[-1] == ranks:
                obj, ranks = combine(totals.pop(), obj), ranks + widths.pop()
            totals.append(obj)
            widths.append(ranks)
        obj = totals.pop()
        while totals:
            obj = combine(totals.pop(), obj)
        if parent is not None:
            self.exchange(((parent, dump(obj, False)),), (), self.first_local)
        return obj

    cdef Payload receive(self, int rank):
        return receive_payload(self.comm_state, self.first_local + rank, self.tag).wait(None, "")

    cdef list exchange(self, sends, sources, int first):
        cdef int rank, own_rank = self.first_local + self.rank - first
        cdef list outgoing = [], to_self = [], incoming = []
        for rank, data in sends:
            if rank == own_rank:
                to_self.append(data)
            elif not self.send_at_once(data, first + rank):
                outgoing.append(send_payload(self.comm_state, data, first + rank, self.tag))
        for rank in sources:
            if rank == own_rank and to_self:
                incoming.append(to_self.pop(0))
            else:
                incoming.append(receive_payload(self.comm_state, first + rank, self.tag))
        return complete(outgoing, incoming)

    cdef bint send_at_once(self, Payload payload, int peer) noexcept:
        cdef BaseCommState state = self.comm_state
        cdef int source = state.rank + state.remote_size * (peer >= state.remote_size)
        cdef Frame frame = engine.envelope(source, self.tag, state.context + OBJECT_LANE)
        cdef uint32_t serial
        return plugins.tools == NULL and not payload.arrays and engine.send_at_once(
            state.peer(peer), &frame, &payload.span, &serial
        )


cdef list complete(list outgoing, list incoming):
    """Each of the incoming is a receive, or already a payload."""
    for request in outgoing:
        (<PointToPointRequest>request).wait(None, "")
    return [
        each if type(each) is Payload else (<PointToPointRequest>each).wait(None, "")
        for each in incoming
    ]


def load_all(list payloads):
    return [(<Payload?>payload).load() for payload in payloads]


cdef Payload payload_of(bytes data):
    cdef Payload payload = payload_at(plain(<char*>data, len(data)), NULL, 0)
    payload.source = data
    return payload
