"""The shared file pointer."""

import os
import threading
from contextlib import suppress
from enum import Enum, auto
from io import FileIO

from rte.base import linux
from rte.mpi.context.state import CommState
from rte.mpi.io import nfs
from rte.mpi.io.agreement import Agreement
from rte.mpi.io.locks import Lock, require_locks_across_hosts
from rte.mpi.runtime import lifecycle


class Pointer(Enum):
    """Where an access starts, unless at an explicit offset."""

    OWN = auto()
    SHARED = auto()
    ORDERED = auto()


class SharedPointer:
    """The sum of what collective calls agreed on, and of all that ranks moved it on their own.

    Only the second part needs storage: a counter in a small file, so that no rank waits for one
    that is busy. On one host that is in memory. Otherwise it is made beside the data when first
    used. Collective calls add up each rank's share of the counter instead.
    """

    def __init__(self, group: CommState, data_path: str, start: int) -> None:
        self._group, self._data_path = group, data_path
        self._agreed, self._own_share = start, 0
        self._opening = threading.Lock()
        self._counter: tuple[FileIO, Lock] | None = None
        self.name = ""  # of the counter; the caller gives the first rank's to the others
        if group.rank == 0 and group.place.one_host:
            memory = FileIO(linux.memfd_create("rte-file-pointer"), "r+")
            self._counter = memory, Lock(memory)
            self.name = f"/proc/{os.getpid()}/fd/{memory.fileno()}"
        elif group.rank == 0:
            self.name = f".rte-file-pointer-{os.urandom(8).hex()}"

    @property
    def _path(self) -> str:
        return os.path.join(os.path.dirname(self._data_path), self.name)

    def advance(self, etypes: int) -> int:
        """Move it on alone, and return where it was."""
        with self._opening:
            if self._counter is None:
                self._group.check_whole()  # or the others may have removed the counter
                try:
                    file = self._open_counter(create=etypes > 0)
                except FileNotFoundError:
                    if etypes:
                        raise
                    return self._agreed
                self._counter = file, Lock(file)
        file, lock = self._counter
        with lock.held(exclusive=True):
            moved = int.from_bytes(os.pread(file.fileno(), 8, 0))
            os.pwrite(file.fileno(), (moved + etypes).to_bytes(8), 0)
            self._own_share += etypes
        return self._agreed + moved

    def open_early(self) -> None:
        """A counter in memory can be opened only while the first rank lives."""
        with suppress(OSError):  # it matters only to a program that uses the pointer
            self.advance(0)

    def _open_counter(self, *, create: bool) -> FileIO:
        path, flags = self._path, os.O_RDWR | os.O_CREAT * create
        if create and not self._group.place.one_host:
            alternative = "call Read_ordered or Write_ordered"
            require_locks_across_hosts(os.path.dirname(path), "the shared pointer", alternative)
        return FileIO(nfs.with_fresh_names(path, lambda: os.open(path, flags, 0o600)), "r+")

    def meet(self, call: Agreement, *values: int) -> tuple[int, list[tuple[int, ...]]]:
        """Wait for all ranks, and return where the pointer is and each one's values."""
        position, everyones = self._agreed, []
        for told in call.allgather((self._own_share, *values)):  # flat, which pickles quickest
            position += told[0]
            everyones.append(told[1:])
        return position, everyones

    def move_together(self, etypes: int) -> None:
        """For all ranks to call alike, after they `meet`."""
        self._agreed += etypes

    def advance_in_order(self, call: Agreement, etypes: int) -> int:
        """Move it on together, and return where this rank's part starts."""
        shares, counts = zip(*call.allgather((self._own_share, etypes)), strict=True)
        start: int = self._agreed + sum(shares) + sum(counts[: self._group.rank])
        self._agreed += sum(counts)
        return start

    def close(self) -> None:
        """For when no rank uses it any more."""
        if self._counter:
            self._counter[0].close()
            self._remove_counter()

    def abandon(self) -> None:
        """For when a rank is lost. The survivors may use it yet, and the dead may have made it."""
        if self._counter:
            self._counter[0].close()
        lifecycle.finalizers.append(self._remove_counter)

    def _remove_counter(self) -> None:
        if not self._group.place.one_host:
            with suppress(OSError):
                os.unlink(self._path)
