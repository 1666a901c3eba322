"""What a File handle refers to."""

import errno
import os
from collections.abc import Callable
from contextlib import nullcontext, suppress
from io import FileIO
from threading import Thread
from typing import Any, Self, TypeVar

from rte.mpi import errorclasses, external32
from rte.mpi.coll import objects
from rte.mpi.commstate import CommState
from rte.mpi.engine import disk
from rte.mpi.engine.region import Region, parse
from rte.mpi.errhandler import Fallible
from rte.mpi.errorclasses import (
    ERR_ACCESS,
    ERR_AMODE,
    ERR_IO,
    ERR_NOT_SAME,
    ERR_READ_ONLY,
)
from rte.mpi.errors import Error, error
from rte.mpi.io import twophase
from rte.mpi.io.constants import (
    MODE_APPEND,
    MODE_CREATE,
    MODE_DELETE_ON_CLOSE,
    MODE_EXCL,
    MODE_RDONLY,
    MODE_RDWR,
    MODE_SEQUENTIAL,
    MODE_WRONLY,
)
from rte.mpi.io.pointer import Lock, SharedPointer
from rte.mpi.io.view import View
from rte.mpi.predefined import BYTE

_T = TypeVar("_T")

_CLASS_OF_ERRNO = {
    errno.ENOENT: errorclasses.ERR_NO_SUCH_FILE,
    errno.EEXIST: errorclasses.ERR_FILE_EXISTS,
    errno.ENOSPC: errorclasses.ERR_NO_SPACE,
    errno.EDQUOT: errorclasses.ERR_QUOTA,
    errno.EROFS: ERR_READ_ONLY,
    **dict.fromkeys([errno.EACCES, errno.EPERM], ERR_ACCESS),
    **dict.fromkeys([errno.EBUSY, errno.ETXTBSY], errorclasses.ERR_FILE_IN_USE),
    **dict.fromkeys(
        [errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP], errorclasses.ERR_BAD_FILE
    ),
}
_ACCESS = {MODE_RDONLY: os.O_RDONLY, MODE_WRONLY: os.O_WRONLY, MODE_RDWR: os.O_RDWR}


class Reporting:
    """Around a call on a file, sends its errors through an error handler."""

    def __init__(self, handler: Fallible, path: str) -> None:
        self._handler, self.path = handler, path

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        if isinstance(raised, OSError | Error):
            failure = self.explain(raised)
            self._handler.reaction.react(self._handler, failure)
            raise failure from None

    def explain(self, raised: OSError | Error) -> Error:
        if isinstance(raised, Error):
            return raised
        code = _CLASS_OF_ERRNO.get(raised.errno or 0, ERR_IO)
        return error(code, f"{raised.filename or self.path}: {raised.strerror}")


class FileState(Fallible, Reporting):
    """`group` is a communicator of its own. `position` is this rank's pointer, in etypes."""

    def __init__(self, comm: CommState, path: str, amode: int) -> None:
        self.group = comm.child(comm.next_context(), comm.local)
        Reporting.__init__(self, self, os.path.join(os.getcwd(), path))
        self.amode = amode
        self.same(amode, "access mode", comm)  # where tools see who came late
        flags = _open_flags(amode)
        creating = os.O_CREAT | os.O_EXCL * bool(amode & MODE_EXCL) if amode & MODE_CREATE else 0
        self.at_first_rank(lambda: self._open(flags | creating))
        advice = "; every rank must see the file, so put it on a shared file system"
        self.together(lambda: self._open(flags) if self.group.rank else None, advice)

        self.view = View(0, BYTE._type, BYTE._type, "native")
        self.position = self.size() if amode & MODE_APPEND else 0
        self.shared = SharedPointer(self.group, self.path)
        self.shared.move_together(self.position)
        self._is_local = all(objects.allgather(self.group, disk.is_local(self.file.fileno())))
        self.hints: dict[str, str] = {}
        self.atomic = False
        self.begun: tuple[str, int] | None = None  # a split collective, and the bytes it moved
        self.threads: list[Thread] = []  # of nonblocking accesses
        self._unsynced = False

    def _open(self, flags: int) -> None:
        if flags & os.O_WRONLY and (os.access(self.path, os.R_OK) or not os.path.exists(self.path)):
            flags ^= os.O_WRONLY | os.O_RDWR  # the engine can only map a file that it may read
        self.file = FileIO(self.path, opener=lambda path, _: os.open(path, flags, 0o666))
        self._lock = Lock(self.file)

    def close(self) -> None:
        self.settle()
        try:
            self.together(self.file.close)
        finally:
            self.shared.close()
        if self.amode & MODE_DELETE_ON_CLOSE:
            self.at_first_rank(lambda: os.unlink(self.path))

    # Agreement

    def together(self, action: Callable[[], _T], advice: str = "") -> _T:
        """Run it on every rank. If it fails on any, all raise the first one's error."""
        result: Any = None
        report = None
        try:
            result = action()
        except (OSError, Error) as raised:
            failure = self.explain(raised)
            place = f" (rank {self.group.rank}, on {os.uname().nodename})" * (self.group.size > 1)
            report = int(failure), failure._detail + place + advice
        for first in filter(None, objects.allgather(self.group, report)):
            raise error(*first)
        return result  # type: ignore[no-any-return]

    def at_first_rank(self, action: Callable[[], object]) -> None:
        self.together(action if self.group.rank == 0 else lambda: None)

    def same(self, value: object, what: str, comm: CommState | None = None) -> None:
        """Wait for all ranks, and raise unless they have the same value."""
        values = objects.allgather(comm or self.group, value)
        for rank, other in enumerate(values):
            if other != values[0]:
                detail = f"the {what} is {values[0]} on rank 0, and {other} on rank {rank}"
                raise error(ERR_NOT_SAME, detail)

    # Data

    def size(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    def permit(self, writing: bool) -> None:
        if writing and self.amode & MODE_RDONLY:
            raise error(ERR_READ_ONLY, f"{self.path} is open with MODE_RDONLY; use MODE_RDWR")
        if not writing and self.amode & MODE_WRONLY:
            raise error(ERR_ACCESS, f"{self.path} is open with MODE_WRONLY; use MODE_RDWR")
        self._unsynced |= writing

    def stored_size(self, items: Region) -> int:
        state: Any = items.layout
        return items.count * state.external_size if self.view.is_external else items.size

    def move(self, view: View, skip: int, items: Region, writing: bool, collective: bool) -> int:
        """Read or write, and return the bytes of memory that were moved."""
        transfer = self._move_together if collective else self._move_alone
        if not view.is_external:
            return transfer(view, skip, items, writing)
        if writing:
            transfer(view, skip, parse(external32.encode(items)), writing)
            return items.size
        stored = parse(bytearray(self.stored_size(items)), True)
        return external32.decode(stored.part(0, transfer(view, skip, stored, writing)), items)

    def _move_alone(self, view: View, skip: int, data: Region, writing: bool) -> int:
        with self._lock.held(exclusive=writing) if self.atomic else nullcontext():
            if not writing:
                return disk.read(self.file.fileno(), view.layout, skip, data)
            disk.write(self.file.fileno(), view.layout, skip, data)
            return data.size

    def _move_together(self, view: View, skip: int, data: Region, writing: bool) -> int:
        share = None if self.atomic else twophase.share_of(view.layout, skip, data.size)
        if share and not writing and share.end > self.size():
            share = None
        shares = objects.allgather(self.group, share)
        stretch = twophase.stretch_worth_trading(shares, self._is_local)
        if stretch is None:
            return self.together(lambda: self._move_alone(view, skip, data, writing))
        trade = twophase.Trade(self.group, self.file.fileno(), stretch)
        self.together(lambda: (trade.write if writing else trade.read)(view.layout, skip, data))
        return data.size

    def settle(self) -> None:
        """Wait for this rank's nonblocking accesses."""
        for thread in self.threads:
            thread.join()

    def sync(self) -> None:
        self.settle()
        if self._unsynced:
            self._unsynced = False
            os.fsync(self.file.fileno())
        if not self._is_local:
            # A file system without locks has no cache that a lock would refresh.
            with suppress(OSError), self._lock.held(exclusive=False):
                pass


def _open_flags(amode: int) -> int:
    access = amode & (MODE_RDONLY | MODE_WRONLY | MODE_RDWR)
    if access not in _ACCESS:
        raise error(ERR_AMODE, "give exactly one of MODE_RDONLY, MODE_WRONLY and MODE_RDWR")
    if access == MODE_RDONLY and amode & (MODE_CREATE | MODE_EXCL):
        raise error(ERR_AMODE, "MODE_CREATE and MODE_EXCL need MODE_WRONLY or MODE_RDWR")
    if access == MODE_RDWR and amode & MODE_SEQUENTIAL:
        raise error(ERR_AMODE, "MODE_SEQUENTIAL needs MODE_RDONLY or MODE_WRONLY")
    return _ACCESS[access]
