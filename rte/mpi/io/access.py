"""A file's methods that read, write and seek."""

from functools import partial
from typing import Any

from rte.mpi.base.constants import (
    ERR_ARG,
    ERR_FILE,
    ERR_IO,
    SEEK_CUR,
    SEEK_END,
    SEEK_SET,
)
from rte.mpi.base.errors import error
from rte.mpi.base.integers import whole
from rte.mpi.binding.requests.operation import Operation
from rte.mpi.binding.requests.request import Request, request_for
from rte.mpi.binding.requests.status import Status
from rte.mpi.coll import kinds
from rte.mpi.io.agreement import require_same
from rte.mpi.io.background import Access
from rte.mpi.io.pointer import Pointer
from rte.mpi.io.state import FileState
from rte.mpi.runtime.errhandler import Fallible, HasErrhandler

_READ, _WRITE = False, True

no_file = Fallible()  # holds FILE_NULL's error handler


class AccessMethods(HasErrhandler):
    _kind = "FILE"

    def _fallible(self) -> Fallible:
        return self._state or no_file

    def _opened(self) -> FileState:
        state: FileState | None = self._state
        if state is None or state.file.closed:
            raise no_file.fail(ERR_FILE, "it has been closed, or never opened")
        return state

    def _alone(self, writing: bool, where: int | Pointer, buf: Any, status: Status | None) -> None:
        with self._opened() as file:
            items, skip = file.locate(writing, where, buf)
            _fill(status, file.move(file.view, skip, items, writing))

    def _all(self, writing: bool, where: int | Pointer, buf: Any, status: Status | None) -> None:
        with self._opened() as file:
            _fill(status, file.move_together(writing, where, buf))

    def _start(self, writing: bool, where: int | Pointer, buf: Any) -> Request:
        """Also for the collective forms: a rank that goes alone waits for no other."""
        with self._opened() as file:
            items, skip = file.locate(writing, where, buf)
            move = partial(file.move, file.view, skip, items, writing)
            return request_for(Access(file, move, items.size))

    def _begin(self, name: str, writing: bool, where: int | Pointer, buf: Any) -> None:
        """The standard lets the first half of a split collective do all of it."""
        with self._opened() as file:
            if file.begun:
                raise error(ERR_IO, f"call {file.begun[0]}_end before {name}_begin")
            file.begun = name, file.move_together(writing, where, buf)

    def _end(self, name: str, status: Status | None) -> None:
        with self._opened() as file:
            if not file.begun or file.begun[0] != name:
                raise error(ERR_IO, f"call {name}_begin before {name}_end")
            _fill(status, file.begun[1])
            file.begun = None

    # At explicit offsets, which count etypes within the view

    def Read_at(self, offset: int, buf: Any, status: Status | None = None) -> None:
        """Read at an offset."""
        self._alone(_READ, offset, buf, status)

    def Iread_at(self, offset: int, buf: Any) -> Request:
        """Start a Read_at."""
        return self._start(_READ, offset, buf)

    def Read_at_all(self, offset: int, buf: Any, status: Status | None = None) -> None:
        """Like Read_at, on all ranks together."""
        self._all(_READ, offset, buf, status)

    def Iread_at_all(self, offset: int, buf: Any) -> Request:
        """Start a Read_at_all."""
        return self._start(_READ, offset, buf)

    def Read_at_all_begin(self, offset: int, buf: Any) -> None:
        """Begin a Read_at_all."""
        self._begin("Read_at_all", _READ, offset, buf)

    def Read_at_all_end(self, buf: Any, status: Status | None = None) -> None:
        """End a Read_at_all."""
        self._end("Read_at_all", status)

    def Write_at(self, offset: int, buf: Any, status: Status | None = None) -> None:
        """Write at an offset."""
        self._alone(_WRITE, offset, buf, status)

    def Iwrite_at(self, offset: int, buf: Any) -> Request:
        """Start a Write_at."""
        return self._start(_WRITE, offset, buf)

    def Write_at_all(self, offset: int, buf: Any, status: Status | None = None) -> None:
        """Like Write_at, on all ranks together."""
        self._all(_WRITE, offset, buf, status)

    def Iwrite_at_all(self, offset: int, buf: Any) -> Request:
        """Start a Write_at_all."""
        return self._start(_WRITE, offset, buf)

    def Write_at_all_begin(self, offset: int, buf: Any) -> None:
        """Begin a Write_at_all."""
        self._begin("Write_at_all", _WRITE, offset, buf)

    def Write_at_all_end(self, buf: Any, status: Status | None = None) -> None:
        """End a Write_at_all."""
        self._end("Write_at_all", status)

    # At this rank's own pointer

    def Read(self, buf: Any, status: Status | None = None) -> None:
        """Read at this rank's pointer, and move it on."""
        self._alone(_READ, Pointer.OWN, buf, status)

    def Iread(self, buf: Any) -> Request:
        """Start a Read."""
        return self._start(_READ, Pointer.OWN, buf)

    def Read_all(self, buf: Any, status: Status | None = None) -> None:
        """Like Read, on all ranks together."""
        self._all(_READ, Pointer.OWN, buf, status)

    def Iread_all(self, buf: Any) -> Request:
        """Start a Read_all."""
        return self._start(_READ, Pointer.OWN, buf)

    def Read_all_begin(self, buf: Any) -> None:
        """Begin a Read_all."""
        self._begin("Read_all", _READ, Pointer.OWN, buf)

    def Read_all_end(self, buf: Any, status: Status | None = None) -> None:
        """End a Read_all."""
        self._end("Read_all", status)

    def Write(self, buf: Any, status: Status | None = None) -> None:
        """Write at this rank's pointer, and move it on."""
        self._alone(_WRITE, Pointer.OWN, buf, status)

    def Iwrite(self, buf: Any) -> Request:
        """Start a Write."""
        return self._start(_WRITE, Pointer.OWN, buf)

    def Write_all(self, buf: Any, status: Status | None = None) -> None:
        """Like Write, on all ranks together."""
        self._all(_WRITE, Pointer.OWN, buf, status)

    def Iwrite_all(self, buf: Any) -> Request:
        """Start a Write_all."""
        return self._start(_WRITE, Pointer.OWN, buf)

    def Write_all_begin(self, buf: Any) -> None:
        """Begin a Write_all."""
        self._begin("Write_all", _WRITE, Pointer.OWN, buf)

    def Write_all_end(self, buf: Any, status: Status | None = None) -> None:
        """End a Write_all."""
        self._end("Write_all", status)

    # At the pointer that all ranks share

    def Read_shared(self, buf: Any, status: Status | None = None) -> None:
        """Read at the shared pointer, and move it on."""
        self._alone(_READ, Pointer.SHARED, buf, status)

    def Iread_shared(self, buf: Any) -> Request:
        """Start a Read_shared."""
        return self._start(_READ, Pointer.SHARED, buf)

    def Read_ordered(self, buf: Any, status: Status | None = None) -> None:
        """Like Read_shared, on all ranks in the order of their numbers."""
        self._all(_READ, Pointer.ORDERED, buf, status)

    def Read_ordered_begin(self, buf: Any) -> None:
        """Begin a Read_ordered."""
        self._begin("Read_ordered", _READ, Pointer.ORDERED, buf)

    def Read_ordered_end(self, buf: Any, status: Status | None = None) -> None:
        """End a Read_ordered."""
        self._end("Read_ordered", status)

    def Write_shared(self, buf: Any, status: Status | None = None) -> None:
        """Write at the shared pointer, and move it on."""
        self._alone(_WRITE, Pointer.SHARED, buf, status)

    def Iwrite_shared(self, buf: Any) -> Request:
        """Start a Write_shared."""
        return self._start(_WRITE, Pointer.SHARED, buf)

    def Write_ordered(self, buf: Any, status: Status | None = None) -> None:
        """Like Write_shared, on all ranks in the order of their numbers."""
        self._all(_WRITE, Pointer.ORDERED, buf, status)

    def Write_ordered_begin(self, buf: Any) -> None:
        """Begin a Write_ordered."""
        self._begin("Write_ordered", _WRITE, Pointer.ORDERED, buf)

    def Write_ordered_end(self, buf: Any, status: Status | None = None) -> None:
        """End a Write_ordered."""
        self._end("Write_ordered", status)

    # Pointers

    def Seek(self, offset: int, whence: int = SEEK_SET) -> None:
        """Move this rank's pointer."""
        with self._opened() as file:
            file.position = _sought(file, offset, whence, file.position)

    def Seek_shared(self, offset: int, whence: int = SEEK_SET) -> None:
        """Move the shared pointer, on all ranks together."""
        with self._opened() as file:
            call = file.collective(kinds.SEEK_SHARED)
            current, wishes = file.shared.meet(call, whole(offset), whence)
            require_same(wishes, "pair of offset and whence")
            file.shared.move_together(_sought(file, offset, whence, current) - current)
            if whence == SEEK_END:
                call.allgather(None)  # no rank may write before all have read the size

    def Get_position(self) -> int:
        """Return this rank's pointer, in etypes within the view."""
        with self._opened() as file:
            return file.position

    def Get_position_shared(self) -> int:
        """Return the shared pointer, in etypes within the view."""
        with self._opened() as file:
            return file.shared.advance(0)

    def Get_byte_offset(self, offset: int) -> int:
        """Return where an offset within the view lies in the file."""
        with self._opened() as file:
            return file.view.byte_offset(offset)


def _sought(file: FileState, offset: int, whence: int, current: int) -> int:
    file.refuse_if_sequential()
    end = file.view.end(file.size()) if whence == SEEK_END else 0  # on NFS, that costs a request
    origins = {SEEK_SET: 0, SEEK_CUR: current, SEEK_END: end}
    if whence not in origins:
        raise error(ERR_ARG, f"whence is {whence}, and must be SEEK_SET, SEEK_CUR or SEEK_END")
    position = origins[whence] + whole(offset)
    if position < 0:
        raise error(ERR_ARG, f"that would move the pointer to {position}")
    return position


def _fill(status: Status | None, moved: int) -> None:
    if status is not None:
        Operation().report(status)
        status.count = moved
