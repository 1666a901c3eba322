"""What the engine needs to know of a communicator."""

from rte.mpi.binding cimport collective
from rte.mpi.binding.core.endpoint cimport Endpoint
from rte.mpi.binding.core.handle cimport state_in
from rte.mpi.binding.engine cimport LANES

from rte.mpi.base import errors
from rte.mpi.base.constants import ERR_COMM, ERR_OTHER

cdef bint running = False
cdef str why_not = "MPI is not initialized; call MPI.Init first"


cdef class BaseCommState:
    """BaseCommState(context, rank, local, remote=None)

    ``endpoints`` are those that a rank number addresses. In an intercommunicator that is the remote
    group; the local one follows it, for the runtime's own use.
    """

    def __init__(self, context, int rank, tuple local, tuple remote=None):
        cdef Py_ssize_t i
        self.context = context * LANES & 0xFFFF_FFFF_FFFF_FFFF
        self.rank, self.size = rank, len(local)
        self.is_inter = remote is not None
        self.remote_size = len(remote) if self.is_inter else self.size
        self.endpoints = remote + local if self.is_inter else local
        cdef Communicator* comm = collective.communicator_new(len(self.endpoints))
        if comm == NULL:
            raise MemoryError
        collective.communicator_release(self.communicator)
        self.communicator, self.peers = comm, comm.peers
        comm.context, comm.rank, comm.size = self.context, self.rank, self.size
        comm.remote_size, comm.is_inter = self.remote_size, self.is_inter
        for i in range(len(self.endpoints)):
            self.peers[i] = (<Endpoint?>self.endpoints[i]).peer
        self.alive = True

    def __dealloc__(self):
        collective.communicator_release(self.communicator)

    def share_plans(self, uint64_t placement):
        """Its collectives use the plans of all communicators with this number."""
        self.communicator.placement = placement

    cpdef int next_tag(self, int kind) noexcept:
        """The tag of the next collective. Ranks that call different kinds never match."""
        return collective.next_tag(self.communicator, kind)


cpdef BaseCommState state_of(Handle comm):
    """A communicator's state, if it can be used."""
    check_running()
    if comm is None:
        raise errors.error(ERR_COMM, "None is not a communicator", TypeError)
    if state_in(comm) is None:
        raise errors.null_handle("COMM")
    cdef BaseCommState comm_state = <BaseCommState?>comm.referent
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
