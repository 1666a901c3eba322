"""Arrays of statuses, and generalized requests."""

from __future__ import annotations

from collections.abc import Callable

from rte.mpi.abi.calls.public import MPI
from rte.mpi.abi.pointers import (
    Array,
    Cell,
    address_of_status,
    invoke,
    new_status,
    store,
    store_status,
)
from rte.mpi.base.constants import ERR_REQUEST, F_STATUS_SIZE, UNDEFINED
from rte.mpi.base.errors import error
from rte.mpi.binding.requests.request import Request
from rte.mpi.binding.requests.status import Status

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_uncompleted: dict[int, tuple[Any, _Callbacks]] = {}  # it may be freed before it is completed


def new_statuses(address: int) -> list[Status] | None:
    """A list for the call to append to."""
    return None if new_status(address) is None else []


def store_statuses(address: int, statuses: list[Status] | None) -> None:
    """Their errors are written only if one has failed."""
    with_errors = any(status.error for status in statuses or ())
    for position, status in enumerate(statuses or ()):
        store_status(address + 4 * F_STATUS_SIZE * position, status, with_errors)


def one_of(
    complete: Callable[..., Any], requests: list[Request], status: Status | None, index_at: int
) -> Any:
    try:
        return complete(requests, status)
    except MPI.Exception as failure:  # the caller must still learn which it was
        store(index_at, 4, failure._indices[0] if failure._indices else UNDEFINED)
        raise


def some(
    complete: Callable[..., list[int] | None],
    requests: list[Request],
    statuses: list[Status] | None,
    count_at: int,
    indices: Array,
) -> tuple[int, list[int]]:
    try:
        done = complete(requests, statuses)
    except MPI.Exception as failure:  # the caller must still learn which are done
        done = failure._indices or []
        store(count_at, 4, len(done))
        indices.store(done)
        raise
    return (UNDEFINED, []) if done is None else (len(done), done)


class _Callbacks:
    """Fortran's take all by address, and the error code last."""

    is_fortran = False

    def __init__(self, query: int, free: int, cancel: int, state: int) -> None:
        self._query, self._free, self._cancel, self._state = query, free, cancel, state

    def query(self, status: Status) -> None:
        self._call(self._query, address_of_status(status))

    def free(self) -> None:
        self._call(self._free)

    def cancel(self, is_complete: bool) -> None:
        self._call(self._cancel, Cell(is_complete) if self.is_fortran else is_complete)

    def _call(self, function: int, *arguments: int | Cell) -> None:
        if not function:
            return
        code = invoke(function, self._state, *arguments, ierror := Cell(0))
        if code := ierror.value if self.is_fortran else code:
            failure = error(code, "a function of the generalized request failed")
            failure._is_from_c = True
            raise failure


def start_generalized(query: int, free: int, cancel: int, state: int) -> Any:
    callbacks = _Callbacks(query, free, cancel, state)
    request = MPI.Grequest.Start(callbacks.query, callbacks.free, callbacks.cancel)
    _uncompleted[request.toint()] = MPI.Grequest(request), callbacks
    return request


def call_as_fortran(request: Request) -> None:
    _uncompleted[request.toint()][1].is_fortran = True


def complete_generalized(request: Request) -> None:
    if not request:
        raise error(ERR_REQUEST, "it is MPI_REQUEST_NULL")
    _uncompleted.pop(request.toint(), None)
    MPI.Grequest(request).Complete()
