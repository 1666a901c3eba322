"""Where C's communicators differ from mpi4py's."""

from __future__ import annotations

from rte.mpi.abi import library
from rte.mpi.abi.pointers import Array
from rte.mpi.binding.buffers.memory import buffer
from rte.mpi.binding.requests.request import Request
from rte.mpi.comm.communicator import Comm, Distgraphcomm, Intercomm

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def inheriting(new: Comm, parent: Comm) -> Comm:
    """It gets its parent's error handler."""
    if new:
        new._state.errhandler, new._state.handle_type = parent._state.errhandler, type(new)
    return new


def made(new: Comm, parent: Comm | None = None) -> Comm:
    """For a constructor that needs no message. In MPICH it does, and libraries have come to rely
    on that: dolfinx probes for any message, and would take those of its next round."""
    if new:
        new._synchronize()
    return new if parent is None else inheriting(new, parent)


def started(pair: tuple[Comm, Any], parent: Comm) -> tuple[Comm, Any]:
    return inheriting(pair[0], parent), pair[1]


def start_agreement(comm: Comm, flag_at: int) -> Request:
    """In place, since the flag is agreed on even if the call fails."""
    if not flag_at:
        raise ValueError("flag is NULL")
    return comm.Iagree(buffer.fromaddress(flag_at, 4))


def agree(comm: Comm, flag_at: int) -> None:
    start_agreement(comm, flag_at).Wait()


def size(comm: Comm) -> int:
    return comm.size


def rank(comm: Comm) -> int:
    return comm.rank


def remote_size(comm: Intercomm) -> int:
    return comm.Get_remote_size()


def test_inter(comm: Comm) -> bool:
    return bool(comm.is_inter)


def graph(index: list[int], edges: Array) -> tuple[list[int], list[int]]:
    """A leading 0 keeps the first node's index from being taken for one, if that is 0."""
    return ([0, *index], edges[: index[-1]]) if index else ([], [])


def weights(given: Array, count: int) -> list[int] | None:
    if given.address == library.UNWEIGHTED:
        return None
    return [] if given.address == library.WEIGHTS_EMPTY else given[:count]


def neighbors(
    comm: Distgraphcomm, most_in: int, in_weights: Array, most_out: int, out_weights: Array
) -> tuple[list[int] | None, ...]:
    sources, destinations, both = comm.Get_dist_neighbors()
    unwanted = library.UNWEIGHTED, library.WEIGHTS_EMPTY
    return (
        sources[:most_in],
        both[0][:most_in] if both and in_weights.address not in unwanted else None,
        destinations[:most_out],
        both[1][:most_out] if both and out_weights.address not in unwanted else None,
    )
