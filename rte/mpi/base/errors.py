"""The exception that a failed call raises, and the codes that users add."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, total_ordering
from itertools import count

from rte.mpi.base import constants
from rte.mpi.base.constants import ERR_ARG, ERR_LASTCODE, ERR_UNKNOWN, MAX_ERROR_STRING, SUCCESS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


strings = {  # by error code; users can add to this and to `classes`
    constants.SUCCESS: "no error",
    constants.ERR_BUFFER: "invalid buffer",
    constants.ERR_COUNT: "invalid count",
    constants.ERR_TYPE: "invalid datatype",
    constants.ERR_TAG: "invalid tag",
    constants.ERR_COMM: "invalid communicator",
    constants.ERR_RANK: "invalid rank",
    constants.ERR_REQUEST: "invalid request",
    constants.ERR_ROOT: "invalid root",
    constants.ERR_GROUP: "invalid group",
    constants.ERR_OP: "invalid operation",
    constants.ERR_TOPOLOGY: "invalid topology",
    constants.ERR_DIMS: "invalid dimensions",
    constants.ERR_ARG: "invalid argument",
    constants.ERR_UNKNOWN: "unknown error",
    constants.ERR_TRUNCATE: "message truncated",
    constants.ERR_OTHER: "MPI error",
    constants.ERR_INTERN: "internal error",
    constants.ERR_PENDING: "request still pending",
    constants.ERR_IN_STATUS: "a request failed",
    constants.ERR_ACCESS: "permission denied",
    constants.ERR_AMODE: "invalid access mode",
    constants.ERR_ASSERT: "invalid assertion",
    constants.ERR_BAD_FILE: "invalid file name",
    constants.ERR_BASE: "invalid base address",
    constants.ERR_CONVERSION: "data conversion failed",
    constants.ERR_DISP: "invalid displacement",
    constants.ERR_DUP_DATAREP: "data representation already defined",
    constants.ERR_FILE_EXISTS: "file exists",
    constants.ERR_FILE_IN_USE: "file in use",
    constants.ERR_FILE: "invalid file",
    constants.ERR_INFO_KEY: "invalid info key",
    constants.ERR_INFO_NOKEY: "no such info key",
    constants.ERR_INFO_VALUE: "invalid info value",
    constants.ERR_INFO: "invalid info",
    constants.ERR_IO: "input or output failed",
    constants.ERR_KEYVAL: "invalid attribute key",
    constants.ERR_LOCKTYPE: "invalid lock type",
    constants.ERR_NAME: "no such service name",
    constants.ERR_NO_MEM: "out of memory",
    constants.ERR_NOT_SAME: "arguments differ between ranks",
    constants.ERR_NO_SPACE: "no space left",
    constants.ERR_NO_SUCH_FILE: "no such file",
    constants.ERR_PORT: "invalid port name",
    constants.ERR_QUOTA: "quota exceeded",
    constants.ERR_READ_ONLY: "file is read-only",
    constants.ERR_RMA_ATTACH: "memory cannot be attached",
    constants.ERR_RMA_CONFLICT: "conflicting accesses to a window",
    constants.ERR_RMA_RANGE: "access outside the window",
    constants.ERR_RMA_SHARED: "memory cannot be shared",
    constants.ERR_RMA_SYNC: "wrong synchronisation of a window",
    constants.ERR_SERVICE: "invalid service name",
    constants.ERR_SIZE: "invalid size",
    constants.ERR_SPAWN: "processes could not be started",
    constants.ERR_UNSUPPORTED_DATAREP: "unsupported data representation",
    constants.ERR_UNSUPPORTED_OPERATION: "unsupported operation",
    constants.ERR_WIN: "invalid window",
    constants.ERR_RMA_FLAVOR: "wrong kind of window",
    constants.ERR_PROC_ABORTED: "a process has aborted",
    constants.ERR_VALUE_TOO_LARGE: "value too large",
    constants.ERR_SESSION: "invalid session",
    constants.ERR_ERRHANDLER: "invalid error handler",
    constants.ERR_ABI: "mismatched binary interface",
    constants.ERR_REVOKED: "communicator revoked",
    constants.ERR_PROC_FAILED: "a process has failed",
    constants.ERR_PROC_FAILED_PENDING: "a process has failed, and the request is pending",
    constants.ERR_LASTCODE: "last predefined error code",
}
classes = {code: code for code in strings}
_new_codes = count(ERR_LASTCODE + 1)
observers: list[Callable[[str], None]] = []  # each is told the detail of every error


def Get_error_class(errorcode: int) -> int:
    """Return the class that an error code belongs to."""
    if errorcode not in classes:
        raise error(ERR_ARG, f"{errorcode} is not an error code")
    return classes[errorcode]


def Get_error_string(errorcode: int) -> str:
    """Return what an error code means."""
    Get_error_class(errorcode)
    return strings.get(errorcode, "")


def Add_error_class() -> int:
    """Return a new error class."""
    code = next(_new_codes)
    classes[code] = code
    return code


def Add_error_code(errorclass: int) -> int:
    """Return a new error code of this class."""
    if Get_error_class(errorclass) != errorclass:
        raise error(ERR_ARG, f"{errorclass} is an error code, and not a class")
    code = next(_new_codes)
    classes[code] = errorclass
    return code


def Add_error_string(errorcode: int, string: str) -> None:
    """Say what an added code or class means."""
    strings[_added(errorcode)] = string[: MAX_ERROR_STRING - 1]


def Remove_error_string(errorcode: int) -> None:
    """Undo Add_error_string."""
    strings.pop(_added(errorcode), None)


def Remove_error_code(errorcode: int) -> None:
    """Undo Add_error_code, once its string is removed."""
    _remove(errorcode, is_class=False)


def Remove_error_class(errorclass: int) -> None:
    """Undo Add_error_class, once its string and its codes are removed."""
    _remove(errorclass, is_class=True)


def _added(code: int) -> int:
    if code not in classes or code <= ERR_LASTCODE:
        raise error(ERR_ARG, f"{code} is not from Add_error_class or Add_error_code")
    return code


def _remove(code: int, *, is_class: bool) -> None:
    if (classes[_added(code)] == code) != is_class:
        raise error(ERR_ARG, f"{code} is not an error {'class' if is_class else 'code'}")
    if code in strings or list(classes.values()).count(code) > 1:
        raise error(ERR_ARG, f"{code} still has a string or a code; remove those first")
    del classes[code]


@total_ordering
class Error(RuntimeError):
    """A failed MPI call. It compares equal to its error code."""

    __module__, __qualname__ = "rte.MPI", "Exception"
    _is_handled = False  # an error handler has seen it
    _is_from_c = False  # it stands for the code that a C callback has returned
    _indices: list[int] | None = None  # of the requests that a Waitany or Waitsome has dealt with

    def __init__(self, ierr: int = SUCCESS, /) -> None:
        super().__init__(ierr)
        self._code = int(ierr) if int(ierr) >= SUCCESS else ERR_UNKNOWN
        self._detail = ""

    def __str__(self) -> str:
        meaning = strings.get(self._code, f"error code {self._code}")
        return f"{meaning}: {self._detail}" if self._detail else meaning

    def __repr__(self) -> str:
        return f"MPI.Exception({self._code})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Error, (self._code,), {"_detail": self._detail}

    def __int__(self) -> int:
        return self._code

    def __bool__(self) -> bool:
        return self._code != SUCCESS

    def __hash__(self) -> int:
        return hash(self._code)

    def __eq__(self, other: object) -> bool:
        return self._code == (other._code if isinstance(other, Error) else other)

    def __lt__(self, other: int | Error) -> bool:
        return self._code < (other._code if isinstance(other, Error) else other)

    def Get_error_code(self) -> int:
        """Return the error code."""
        return self._code

    def Get_error_class(self) -> int:
        """Return the error class, such as ERR_RANK."""
        return Get_error_class(self._code)

    def Get_error_string(self) -> str:
        """Return what went wrong."""
        return str(self)

    error_code = property(Get_error_code, doc="The error code.")
    error_class = property(Get_error_class, doc="The error class, such as ERR_RANK.")
    error_string = property(Get_error_string, doc="What went wrong.")


Error.__name__ = Error.__qualname__


def error(code: int, detail: str, also: type | None = None) -> Error:
    """Make the exception. Where mpi4py raises a built-in one, ours is `also` of that type."""
    made = (_blend(also) if also else Error)(code)
    made._detail = detail
    for observe in observers:
        observe(detail)
    return made


@cache
def _blend(builtin: type) -> type[Error]:
    return type("Exception", (Error, builtin), {"__module__": Error.__module__})


def class_of_kind(kind: str) -> int:
    """The error class for a bad handle of a kind such as "COMM"."""
    name = {"DATATYPE": "TYPE", "MESSAGE": "REQUEST"}.get(kind, kind)
    return int(getattr(constants, f"ERR_{name}"))


def null_handle(kind: str) -> Error:
    return error(class_of_kind(kind), f"it is {kind}_NULL: freed, or never made")
