"""What the engine needs to know of a communicator."""

from rte.mpi.binding cimport collective, engine, recovery
from rte.mpi.binding.core.handle cimport state_in
from rte.mpi.binding.engine cimport FAULT_REVOKED, LANES, NO_FAULT, OBJECT_LANE, USER_LANE, Frame

from rte.mpi.base import errors
from rte.mpi.base.constants import ERR_COMM, ERR_OTHER, ERR_PROC_FAILED, ERR_REVOKED

cdef enum:
    MOST_NAMED = 8

cdef bint running = False
cdef str why_not = "MPI is not initialized; call MPI.Init first"


cdef class BaseCommState:
    """BaseCommState(context, rank, local, remote=None)

    ``endpoints`` are those that a rank number addresses. In an intercommunicator that is the remote
    group; the local one follows it, for the runtime's own use.
    """

    def __init__(self, context, int rank, RankMap local not None, RankMap remote=None):
        self.context = context * LANES & 0xFFFF_FFFF_FFFF_FFFF
        self.rank, self.size = rank, len(local)
        self.is_inter = remote is not None
        self.remote_size = len(remote) if self.is_inter else self.size
        self.endpoints = remote + local if self.is_inter else local
        cdef Communicator* comm = collective.communicator_new(self.endpoints.members)
        if comm == NULL:
            raise MemoryError
        collective.communicator_release(self.communicator)
        self.communicator = comm
        comm.context, comm.rank, comm.size = self.context, self.rank, self.size
        comm.remote_size, comm.is_inter = self.remote_size, self.is_inter
        if recovery.tolerates_failures:
            recovery.watch_communicator(comm)
        self.alive = True

    def __dealloc__(self):
        collective.communicator_release(self.communicator)

    def share_plans(self, uint64_t placement):
        """Its collectives use the plans of all communicators with this number."""
        self.communicator.placement = placement

    cpdef int next_tag(self, int kind) noexcept:
        """The tag of the next collective. Ranks that call different kinds never match."""
        return collective.next_tag(self.communicator, kind)

    @property
    def is_revoked(self):
        return self.fault_in(USER_LANE) == FAULT_REVOKED

    def check_not_revoked(self):
        self.check_lane(USER_LANE)

    def check_whole(self):
        """Raise if no collective can succeed any more."""
        self.check_lane(OBJECT_LANE)

    cdef Fault fault_in(self, int lane) noexcept:
        cdef Frame envelope = engine.envelope(0, 0, self.context + lane)
        return recovery.fault_ahead(&envelope, NULL) if recovery.tolerates_failures else NO_FAULT

    cdef int check_lane(self, int lane) except -1:
        if fault := self.fault_in(lane):
            raise self.failure(fault)
        return 0

    cdef object failure(self, Fault fault):
        """Run the error handler for what was broken off, and return the exception to raise."""
        if fault == FAULT_REVOKED:
            return self.fail(ERR_REVOKED, "Shrink makes a new one")
        return self.fail(ERR_PROC_FAILED, self.describe_failures())

    def describe_failures(self):
        cdef Peer* peer
        cdef int count = 0
        lost = []
        while (peer := recovery.failed_peer(count)) != NULL:
            count += 1
            if (i := self.endpoints.rank_of(peer.number)) >= 0:
                lost.append(i)
        lost.sort()
        ranks = ", ".join([
            f"{i - self.remote_size} of the local group" if i >= self.remote_size else str(i)
            for i in lost[:MOST_NAMED]
        ])
        more = f" and {len(lost) - MOST_NAMED} more" if len(lost) > MOST_NAMED else ""
        return f"the communicator has lost rank{'s' * (len(lost) > 1)} {ranks}{more}"


cpdef BaseCommState state_of(Handle comm):
    """A communicator's state, if it can be used."""
    check_running()
    if comm is None:
        raise errors.error(ERR_COMM, "None is not a communicator", TypeError)
    if (state := state_in(comm)) is None:
        raise errors.null_handle("COMM")
    cdef BaseCommState comm_state = <BaseCommState?>state
    if not comm_state.alive:
        raise errors.error(ERR_COMM, "the communicator has been freed")
    return comm_state


cdef int check_running() except -1:
    if not running:
        raise errors.error(ERR_OTHER, why_not)
    return 0


def require_running():
    check_running()


def allow_calls():
    global running
    running = True


def refuse_calls(str reason):
    global running, why_not
    running, why_not = False, reason
