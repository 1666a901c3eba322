"""Private names of ``mpi4py.MPI`` that its own Python modules, and some packages, use."""

from __future__ import annotations

import _thread
from collections.abc import Hashable

from rte.mpi.base.constants import F_STATUS_SIZE
from rte.mpi.binding.core.handle import Handle
from rte.mpi.binding.requests.status import Status
from rte.mpi.comm.communicator import Comm, Intercomm, Intracomm
from rte.mpi.context.state import state_of
from rte.mpi.datatype.datatype import Datatype, _typealign, _typecode
from rte.mpi.datatype.predefined import _typedict
from rte.mpi.environment import compiled_code, init

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = [
    "_addressof", "_comm_lock", "_comm_lock_table", "_commctx_inter", "_commctx_intra",
    "_datatype_create", "_handleof", "_set_abort_status", "_sizeof", "_typealign", "_typecode",
    "_typedict",
]  # fmt: skip

_INT_SIZE, _POINTER_SIZE = 4, 8


def _comm_lock_table(comm: Comm) -> dict[Hashable, _thread.LockType]:
    """Return the communicator's locks, by key."""
    return state_of(comm).locks


def _comm_lock(comm: Comm, key: Hashable | None = None) -> _thread.LockType:
    """Return the lock that the communicator has for a key."""
    return _comm_lock_table(comm).setdefault(key, _thread.allocate_lock())


def _datatype_create(base: Datatype, combiner: str, arguments: dict[str, Any], _: bool) -> Datatype:
    """Rebuild a derived datatype that mpi4py has pickled."""
    return Datatype._rebuild(base, combiner, arguments)


def _commctx_intra(comm: Intracomm) -> tuple[Intracomm, int]:
    """Return a private duplicate, and a new tag for one collective on it."""
    shadow = state_of(comm).shadow("mpi4py")
    return Intracomm._of(shadow), shadow.next_tag(0)


def _commctx_inter(comm: Intercomm) -> tuple[Intercomm, int, Intracomm, bool]:
    """Like `_commctx_intra`; also return the local group's, and whether that group is the low."""
    state = state_of(comm)
    shadow, group = state.shadow("mpi4py"), state.shadow("mpi4py's group", local_only=True)
    ours, theirs = state.local[0], state.endpoints[0]
    is_low = (ours.job, ours.rank) < (theirs.job, theirs.rank)
    return Intercomm._of(shadow), shadow.next_tag(0), Intracomm._of(group), is_low


def _set_abort_status(status: int) -> None:
    """Have this process abort the job when it exits."""
    init.abort_status = status


def _sizeof(arg: object) -> int:
    """Return the size in C of an object's handle, or of that of a class's objects."""
    kind = arg if isinstance(arg, type) else type(arg)
    if issubclass(kind, Status):
        return F_STATUS_SIZE * _INT_SIZE
    if not issubclass(kind, Handle):
        raise TypeError(f"{kind.__name__} is not a type of MPI object")
    return _POINTER_SIZE if kind._kind == "FILE" else _INT_SIZE


def _addressof(arg: Handle | Status) -> int:
    """Return where the object keeps its handle, which C may read and write."""
    return int(compiled_code.c_api().address_of(arg))


def _handleof(arg: Handle | Status) -> int:
    """Return the object's handle, for C; or a status's address."""
    address = _addressof(arg)
    return address if isinstance(arg, Status) else arg.handle
