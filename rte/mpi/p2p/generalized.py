"""Generalized requests: work that the program does itself, and waits for as for any request."""

from __future__ import annotations

import sys
from collections.abc import Callable

from rte.mpi.base.constants import ERR_OTHER, ERR_REQUEST
from rte.mpi.base.errors import Error, error
from rte.mpi.binding.core import progress
from rte.mpi.binding.requests.operation import Operation
from rte.mpi.binding.requests.request import Request
from rte.mpi.binding.requests.status import Status

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Self

Callback = Callable[..., None] | None


class _OwnWork(Operation):
    def __init__(
        self, query: Callback, free: Callback, cancel: Callback, args: Any, kwargs: Any
    ) -> None:
        self._query, self._free, self._cancel = query, free, cancel
        self._args, self._kwargs = tuple(args or ()), dict(kwargs or {})
        self._completed = self._queried = self._abandoned = False
        self._result: Any = None

    def complete(self, result: Any) -> None:
        self._result, self._completed = result, True
        progress.wake()
        if self._abandoned:
            self._free_once()

    def is_done(self) -> bool:
        return self._completed

    def report(self, status: Status) -> None:
        super().report(status)
        self._queried = True
        self._call(self._query, status)

    def finish(self) -> Any:
        try:
            if not self._queried:
                self.report(Status())
        finally:
            self._free_once()
        return self._result

    def cancel(self) -> None:
        self._call(self._cancel, self._completed)

    def abandon(self) -> None:
        self._abandoned = True
        if self._completed:
            self._free_once()

    def _free_once(self) -> None:
        """One thread may complete the request while another frees it."""
        self._call(vars(self).pop("_free", None))

    def _call(self, callback: Callback, *first: object) -> None:
        try:
            if callback is not None:
                callback(*first, *self._args, **self._kwargs)
        except Exception as failure:
            if isinstance(failure, Error) and failure._is_from_c:
                raise
            sys.excepthook(type(failure), failure, failure.__traceback__)  # as mpi4py does
            code = failure.Get_error_code() if isinstance(failure, Error) else ERR_OTHER
            raise error(code, f"a callback of the request raised {failure!r}") from None


class Grequest(Request):
    """A request that the program completes itself."""

    def __new__(cls, request: Request | None = None) -> Self:
        made = super().__new__(cls, request)
        if made and not isinstance(made._state, _OwnWork):
            raise error(ERR_REQUEST, "only Grequest.Start makes a Grequest", TypeError)
        return made

    @classmethod
    def Start(
        cls,
        query_fn: Callback = None,
        free_fn: Callback = None,
        cancel_fn: Callback = None,
        args: tuple[Any, ...] | None = None,
        kwargs: dict[str, Any] | None = None,
    ) -> Self:
        """Make one. ``query_fn`` gets a status, ``cancel_fn`` whether it is complete; all, args."""
        return cls._of(_OwnWork(query_fn, free_fn, cancel_fn, args, kwargs))

    def Complete(self) -> None:
        """Mark the work as done. Any thread may."""
        self.complete()

    def complete(self, obj: Any = None) -> None:
        """Mark the work as done, with an object for ``wait`` to return."""
        work: _OwnWork = self._live()
        work.complete(obj)
