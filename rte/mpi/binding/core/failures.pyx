"""What the launcher has told the engine, in a job that outlives a failure."""

from libc.stdint cimport uint64_t

from rte.mpi.binding cimport recovery
from rte.mpi.binding.core.endpoint cimport check_errno
from rte.mpi.binding.engine cimport Peer

from rte.mpi.binding.core import process


def tolerate(int socket):
    """Obey the notices on this socket. It comes before any communicator is made."""
    check_errno(recovery.tolerate_failures(socket))


def so_far():
    """The failed processes, in the same order on every rank. One that we never met is None."""
    cdef Peer* peer
    failed = []
    while (peer := recovery.failed_peer(len(failed))) != NULL:
        failed.append(process.if_met(peer.number))
    return failed


def acknowledge(uint64_t context, int count):
    """Return how many of the communicator's failures are acknowledged now."""
    return recovery.acknowledge(context, count)


def revoke(uint64_t context):
    """In this process only."""
    with nogil:
        recovery.revoke(context)


def revoke_along(uint64_t context, uint64_t parent):
    recovery.revoke_along(context, parent)


def take_agreement(uint64_t context, int number):
    """Return ``(flags, failures, is_unacknowledged)`` as in rte.protocol.recovery, or None."""
    cdef recovery.Notice outcome
    if recovery.take_agreement(context, number, &outcome):
        flags = outcome.flags[0], outcome.flags[1]
        return flags, outcome.failures, outcome.is_unacknowledged != 0
