"""The place in a program's source of a call that its compiled code makes."""

from __future__ import annotations

import os
from functools import cache
from types import FrameType

from rte import mpi
from rte.mpi.runtime import c_caller

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rte.base.debug_info import Reader

_RUNTIME = mpi.__path__[0] + os.sep
C_LIBRARY_FILES = os.path.join(_RUNTIME, "abi", "")
_PATIENCE = 60  # seconds


def current(frame: FrameType | None) -> tuple[str, int, str]:
    """Return the file, line and function.

    Without debug information they are those of the Python above; with none, the binary's line 0.
    """
    _, caller = c_caller.call_under_way()
    place = _locate(*caller) if caller else ("", 0, "")
    while not place[1] and frame:
        if not frame.f_code.co_filename.startswith(_RUNTIME):
            return frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_qualname
        frame = frame.f_back
    return place


@cache
def _locate(binary: str, offset: int, exported_name: str) -> tuple[str, int, str]:
    function, file, line = _reader(binary).locate(offset)
    return file or binary, line, function or exported_name


@cache
def _reader(binary: str) -> Reader:
    from rte.base.debug_info import Reader

    return Reader(binary, _PATIENCE)
