"""Turns an exception into the error code of a C call, after the error handler has run."""

from __future__ import annotations

import _thread
import sys

from rte.mpi.abi import library
from rte.mpi.abi.calls.public import MPI
from rte.mpi.abi.pointers import object_or_null
from rte.mpi.base import constants, errors, pmi_session
from rte.mpi.base.errors import Error, error
from rte.mpi.base.handle_values import HANDLE_VALUES
from rte.mpi.binding.core.handle import Handle
from rte.mpi.comm.communicator import COMM_SELF, COMM_WORLD, Comm
from rte.mpi.environment import init
from rte.mpi.runtime.errhandler import ERRORS_ARE_FATAL, Fallible, HasErrhandler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

_KIND_BITS = 0x3C000000
_latest: dict[int, tuple[int, str]] = {}  # each thread's error code, and its text


def report(raised: BaseException, subject: HasErrhandler | None) -> int:
    failure = _as_error(raised)
    _latest[_thread.get_ident()] = int(failure), str(failure)
    if not failure._is_handled:
        state = _state_that_handles(subject)
        state.errhandler.call(state, failure)
    return int(failure)


def report_from_c(number: int, code: int, detail: str) -> int:
    is_window = number & _KIND_BITS == HANDLE_VALUES["WIN_NULL"]
    return report(error(code, detail), object_or_null(MPI.Win if is_window else Comm, number))


def describe(code: int) -> str:
    """A code has no room for the cause, so that of this thread's latest error is added."""
    latest, text = _latest.get(_thread.get_ident(), (None, ""))
    return (
        text if latest == code and code <= constants.ERR_LASTCODE else errors.Get_error_string(code)
    )


def end_job(raised: BaseException) -> NoReturn:
    """For what cannot be told to C, as a signal handler's exception in the midst of a receive."""
    library.flush_output()
    if not isinstance(raised, Error | SystemExit):
        sys.excepthook(type(raised), raised, raised.__traceback__)
    cause = str(raised) if isinstance(raised, Error) else repr(raised)
    pmi_session.abort(1, f"{library.current_call()} cannot go on: {cause}")


def _as_error(raised: BaseException) -> Error:
    if isinstance(raised, Error):
        return raised
    if isinstance(raised, AttributeError) and isinstance(raised.obj, Handle):  # of the wrong class
        if not raised.obj:
            return errors.null_handle(raised.obj._kind)
        if any(hasattr(kind, raised.name or "") for kind in (MPI.Intracomm, MPI.Intercomm)):
            sort = "an intercommunicator" if raised.obj._state.is_inter else "an intracommunicator"
            return error(constants.ERR_COMM, f"this call does not take {sort}")
        return error(constants.ERR_TOPOLOGY, "the communicator lacks the topology for this call")
    if isinstance(raised, TypeError | ValueError | OverflowError):
        return error(constants.ERR_ARG, str(raised))
    if isinstance(raised, MemoryError):
        return error(constants.ERR_NO_MEM, "")
    raise raised


def _state_that_handles(subject: HasErrhandler | None) -> Fallible:
    """With no object, it is COMM_SELF. Older programs set only COMM_WORLD's handler for that."""
    if subject is not None and (subject or subject._kind == "FILE"):
        own: Fallible = subject._state or subject._fallible()
        return own
    if not (init.is_running() and init.Is_initialized()):
        return _outside_mpi
    is_chosen = COMM_SELF._state.errhandler is not ERRORS_ARE_FATAL._state
    state: Fallible = (COMM_SELF if is_chosen else COMM_WORLD)._state
    return state


_outside_mpi = Fallible()
_outside_mpi.errhandler = ERRORS_ARE_FATAL._state
