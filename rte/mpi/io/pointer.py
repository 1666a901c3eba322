"""The shared file pointer, and file locks."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO

from rte import linux
from rte.mpi.coll import objects
from rte.mpi.commstate import CommState


class Lock:
    """Excludes other ranks, and other threads. On NFS, taking it also refreshes cached data."""

    def __init__(self, file: FileIO) -> None:
        self._file, self._threads = file, threading.Lock()

    @contextmanager
    def held(self, *, exclusive: bool) -> Iterator[None]:
        with self._threads:
            fcntl.flock(self._file, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
            try:
                yield
            finally:
                fcntl.flock(self._file, fcntl.LOCK_UN)


class SharedPointer:
    """The sum of what collective calls agreed on, and of all that ranks moved it on their own.

    Only the second part needs storage: a counter in a small file, so that no rank waits for one
    that is busy. On one host that is in memory. Otherwise it is made beside the data when first
    used. Collective calls add up each rank's share of the counter instead.
    """

    def __init__(self, group: CommState, data_path: str) -> None:
        self._group = group
        self._agreed = self._own_share = 0
        self._opening = threading.Lock()
        self._counter: tuple[FileIO, Lock] | None = None
        path = None
        if group.rank == 0 and group.place.one_host:
            memory = FileIO(linux.memfd_create("rte-file-pointer"), "r+")
            self._counter = memory, Lock(memory)
            path = f"/proc/{os.getpid()}/fd/{memory.fileno()}"
        elif group.rank == 0:
            path = f".rte-file-pointer-{os.urandom(8).hex()}"
        self._path = os.path.join(os.path.dirname(data_path), objects.bcast(group, path, 0))

    def advance(self, etypes: int) -> int:
        """Move it on alone, and return where it was."""
        with self._opening:
            if self._counter is None:
                if not etypes and not os.path.exists(self._path):
                    return self._agreed
                file = FileIO(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600), "r+")
                self._counter = file, Lock(file)
        file, lock = self._counter
        with lock.held(exclusive=True):
            moved = int.from_bytes(os.pread(file.fileno(), 8, 0))
            os.pwrite(file.fileno(), (moved + etypes).to_bytes(8), 0)
            self._own_share += etypes
        return self._agreed + moved

    def advance_in_order(self, etypes: int) -> int:
        """Move it on together, and return where this rank's part starts."""
        shares, counts = zip(
            *objects.allgather(self._group, (self._own_share, etypes)), strict=True
        )
        start: int = self._agreed + sum(shares) + sum(counts[: self._group.rank])
        self._agreed += sum(counts)
        return start

    def move_together(self, offset: int) -> None:
        self._agreed = offset - sum(objects.allgather(self._group, self._own_share))

    def close(self) -> None:
        """For when no rank uses it any more."""
        if self._counter:
            self._counter[0].close()
            if not self._group.place.one_host:
                with suppress(FileNotFoundError):
                    os.unlink(self._path)
