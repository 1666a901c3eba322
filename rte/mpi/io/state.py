"""What a File handle refers to."""

import os
from contextlib import suppress
from functools import partial
from io import FileIO
from threading import Thread

from rte.mpi.base import pmi_session
from rte.mpi.base.constants import (
    ERR_AMODE,
    ERR_PROC_FAILED,
    MODE_APPEND,
    MODE_CREATE,
    MODE_DELETE_ON_CLOSE,
    MODE_EXCL,
    MODE_RDONLY,
    MODE_RDWR,
    MODE_SEQUENTIAL,
    MODE_WRONLY,
)
from rte.mpi.base.errors import Error, error
from rte.mpi.coll import kinds
from rte.mpi.comm.create import context_for
from rte.mpi.context.state import CommState
from rte.mpi.datatype.predefined import BYTE
from rte.mpi.io import disk, nfs
from rte.mpi.io.agreement import Agreement
from rte.mpi.io.locks import Lock, require_locks_across_hosts
from rte.mpi.io.pointer import SharedPointer
from rte.mpi.io.reporting import Reporting
from rte.mpi.io.transfer import BaseFileState
from rte.mpi.io.view import View
from rte.mpi.runtime.errhandler import Fallible

_ACCESS = {MODE_RDONLY: os.O_RDONLY, MODE_WRONLY: os.O_WRONLY, MODE_RDWR: os.O_RDWR}
_BYTES = View(0, BYTE._type, BYTE._type, "native")


class FileState(BaseFileState, Fallible, Reporting):
    """`group` is a communicator of its own. `position` is this rank's pointer, in etypes."""

    def __init__(self, comm: CommState, path: str, amode: int) -> None:
        self.group = comm.child(context_for(comm, kinds.FILE_OPEN), comm.local)
        Reporting.__init__(self, self, os.path.join(os.getcwd(), path))
        self.amode = amode
        # On the parent, where tools see who came late.
        Agreement(comm, kinds.FILE_OPEN, self.path).same(amode, "access mode")
        call = self.collective(kinds.FILE_OPEN)
        flags = _open_flags(amode)
        creating = os.O_CREAT | os.O_EXCL * bool(amode & MODE_EXCL) if amode & MODE_CREATE else 0
        call.at_first_rank(lambda: self._open(flags | creating))
        advice = "; every rank must see the file, so put it on a shared file system"
        # No rank writes before all have read the size, as this waits for them.
        call.together(self._join, flags, advice=advice if self.group.rank else "")
        facts = call.allgather((disk.is_local(self.file.fileno()), self.shared.name))
        self._is_local = all(is_local for is_local, _ in facts)
        self.shared.name = facts[0][1]
        if pmi_session.recovers and self.group.place.one_host:
            call.together(self.shared.open_early)
        self.view = _BYTES
        self._has_gaps = False  # in any rank's view
        self.hints: dict[str, str] = {}
        self.atomic = False
        self.begun: tuple[str, int] | None = None  # a split collective, and the bytes it moved
        self.threads: set[Thread] = set()  # of nonblocking accesses
        self._unsynced = False

    def _join(self, flags: int) -> None:
        """The first rank has the file open already."""
        if self.group.rank:
            self._open(flags)
        self.position = self.size() if self.amode & MODE_APPEND else 0
        self.shared = SharedPointer(self.group, self.path, self.position)

    def _open(self, flags: int) -> None:
        if flags & os.O_WRONLY and (os.access(self.path, os.R_OK) or not os.path.exists(self.path)):
            flags ^= os.O_WRONLY | os.O_RDWR  # the engine can only map a file that it may read
        opening = partial(FileIO, self.path, opener=lambda path, _: os.open(path, flags, 0o666))
        self.file = nfs.with_fresh_names(self.path, opening)
        self._lock = Lock(self.file)
        self._is_on_nfs = disk.is_on_nfs(self.file.fileno())
        if self._is_on_nfs and self.amode & MODE_RDONLY:
            nfs.use_fresh_cache(self.file.fileno())
        elif self._is_on_nfs:
            nfs.bypass_cache(self.file.fileno())

    def close(self) -> None:
        self.settle()
        call = self.collective(kinds.FILE_CLOSE)
        deletes = self.amode & MODE_DELETE_ON_CLOSE
        # While the file is open, no other can get its inode's number.
        spare = os.dup(self.file.fileno()) if deletes and pmi_session.recovers else None
        release_pointer = self.shared.close
        try:
            call.together(self.file.close)
            if deletes:
                call.at_first_rank(lambda: os.unlink(self.path))
        except Error as failure:
            if failure == ERR_PROC_FAILED:
                release_pointer = self.shared.abandon
                if spare is not None:
                    _delete_if_same(self.path, spare)
            raise
        finally:
            release_pointer()
            if spare is not None:
                os.close(spare)

    def set_view(self, call: Agreement, view: View) -> None:
        self.view, self.position = view, 0
        has_gaps = view.layout.size != view.layout.true_extent or not view.layout.ascending
        shared_position, everyones = self.shared.meet(call, has_gaps)
        self._has_gaps = (True,) in everyones
        self.shared.move_together(-shared_position)

    def set_atomic(self, call: Agreement, flag: bool) -> None:
        call.same(flag, "flag")
        if flag and not self.group.place.one_host and not self.amode & MODE_RDONLY:
            alternative = "order the accesses with Sync and Barrier"
            call.together(lambda: require_locks_across_hosts(self.path, "atomic mode", alternative))
        self.atomic = flag

    # Data

    def size(self) -> int:
        if self._is_on_nfs:  # fstat would answer from the cache
            return os.lseek(self.file.fileno(), 0, os.SEEK_END)
        return os.fstat(self.file.fileno()).st_size

    def preallocate(self, size: int) -> None:
        if self._is_on_nfs:
            nfs.preallocate(self.file.fileno(), size)
        else:
            os.posix_fallocate(self.file.fileno(), 0, size)

    def settle(self) -> None:
        """Wait for this rank's nonblocking accesses."""
        for thread in self.threads.copy():
            thread.join()

    def sync(self) -> None:
        self.settle()
        if self._unsynced:
            self._unsynced = False
            os.fsync(self.file.fileno())
        if self._is_on_nfs:
            nfs.bypass_cache(self.file.fileno())  # a reader that calls Sync expects changes
        elif not self._is_local:
            # A file system without locks has no cache that a lock would refresh.
            with suppress(OSError), self._lock.held(exclusive=False):
                pass


def _delete_if_same(path: str, fd: int) -> None:
    """Each survivor tries, and a quicker one may have made a new file of that name since."""
    with suppress(OSError):
        if os.path.samestat(os.stat(path), os.fstat(fd)):
            os.unlink(path)


def _open_flags(amode: int) -> int:
    access = amode & (MODE_RDONLY | MODE_WRONLY | MODE_RDWR)
    if access not in _ACCESS:
        raise error(ERR_AMODE, "give exactly one of MODE_RDONLY, MODE_WRONLY and MODE_RDWR")
    if access == MODE_RDONLY and amode & (MODE_CREATE | MODE_EXCL):
        raise error(ERR_AMODE, "MODE_CREATE and MODE_EXCL need MODE_WRONLY or MODE_RDWR")
    if access == MODE_RDWR and amode & MODE_SEQUENTIAL:
        raise error(ERR_AMODE, "MODE_SEQUENTIAL needs MODE_RDONLY or MODE_WRONLY")
    return _ACCESS[access]
