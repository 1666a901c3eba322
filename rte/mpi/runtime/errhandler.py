"""Error handlers: what happens before a failed call raises its exception."""

from __future__ import annotations

from collections.abc import Callable

from rte.mpi.base import pmi_session
from rte.mpi.base.constants import ERR_ERRHANDLER, SUCCESS
from rte.mpi.base.errors import Error, error
from rte.mpi.binding.core.handle import Handle, predefine
from rte.mpi.runtime import c_library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Final


class _ErrhandlerState:
    """What an Errhandler refers to. A user's is for one `kind` of object."""

    def __init__(self, function: Callable[[Fallible, Error], None], kind: str = "") -> None:
        self.function, self.kind = function, kind

    def call(self, state: Fallible, failure: Error) -> None:
        failure._is_handled = True
        self.function(state, failure)


class Errhandler(Handle):
    """Decides what an error on a communicator, window, file or session leads to."""

    _kind = "ERRHANDLER"

    def Free(self) -> None:
        """Give up the handle. Objects that use the handler keep it."""
        self._live()
        self._release()


def _end_job(_: Fallible, failure: Error) -> None:
    call = (c_library.attached and c_library.attached.prepare_abort()) or "an MPI call"
    pmi_session.abort(int(failure) & 0xFF or 1, f"{call} failed, and errors are fatal: {failure}")


ERRHANDLER_NULL: Final = predefine("ERRHANDLER_NULL", Errhandler())
ERRORS_RETURN: Final = predefine("ERRORS_RETURN", Errhandler._of(_ErrhandlerState(lambda *_: None)))
ERRORS_ABORT: Final = predefine("ERRORS_ABORT", Errhandler._of(_ErrhandlerState(_end_job)))
ERRORS_ARE_FATAL: Final = predefine("ERRORS_ARE_FATAL", Errhandler._of(_ErrhandlerState(_end_job)))


class Fallible:
    """A base for the state of a `HasErrhandler`. It needs no ``__init__``."""

    errhandler: _ErrhandlerState = ERRORS_RETURN._state  # ``mpi4py.rc.errors`` changes this default
    handle_type: type[Handle] = Handle  # of what a user's handler is given

    def fail(self, code: int, detail: str, also: type | None = None) -> Error:
        """Run the error handler, and return the exception to raise."""
        failure = error(code, detail, also)
        self.errhandler.call(self, failure)
        return failure


class HasErrhandler(Handle):
    """The methods of a handle whose state is `Fallible`."""

    def _fallible(self) -> Fallible:
        """Override this where the null handle has a handler too."""
        state: Fallible = self._live()
        return state

    @classmethod
    def Create_errhandler(cls, errhandler_fn: Callable[[Any, int], None]) -> Errhandler:
        """Return a handler that calls ``errhandler_fn(object, errorcode)``."""
        if not callable(errhandler_fn):
            raise error(ERR_ERRHANDLER, f"{errhandler_fn!r} is not callable", TypeError)

        def call(state: Fallible, failure: Error) -> None:
            errhandler_fn(state.handle_type._of(state), int(failure))

        return Errhandler._of(_ErrhandlerState(call, cls._kind))

    def Get_errhandler(self) -> Errhandler:
        """Return its error handler."""
        return Errhandler._of(self._fallible().errhandler)

    def Set_errhandler(self, errhandler: Errhandler) -> None:
        """Change its error handler."""
        state = self._fallible()
        if not isinstance(errhandler, Errhandler):
            raise state.fail(ERR_ERRHANDLER, f"{errhandler!r} is not an Errhandler", TypeError)
        chosen: _ErrhandlerState = errhandler._live()
        if chosen.kind not in ("", self._kind):
            raise state.fail(ERR_ERRHANDLER, f"it was made for a {chosen.kind.title()}")
        state.errhandler, state.handle_type = chosen, type(self)

    def Call_errhandler(self, errorcode: int) -> None:
        """Run its error handler, as if a call had failed with this code."""
        state = self._fallible()
        if errorcode != SUCCESS:
            state.fail(errorcode, "reported by Call_errhandler")
