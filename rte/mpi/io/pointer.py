"""The shared file pointer."""

import os
import threading
from contextlib import suppress
from io import FileIO
from typing import Any

from rte.base import linux
from rte.mpi.context.state import CommState
from rte.mpi.io import nfs
from rte.mpi.io.agreement import Agreement
from rte.mpi.io.locks import Lock, require_locks_across_hosts


class SharedPointer:
    """The sum of what collective calls agreed on, and of all that ranks moved it on their own.

    Only the second part needs storage: a counter in a small file, so that no rank waits for one
    that is busy. On one host that is in memory. Otherwise it is made beside the data when first
    used. Collective calls add up each rank's share of the counter instead.
    """

    def __init__(self, group: CommState, start: int) -> None:
        self._group = group
        self._agreed, self._own_share = start, 0
        self._opening = threading.Lock()
        self._counter: tuple[FileIO, Lock] | None = None
        self.name = ""  # of the counter; only the first rank has it
        self.path = ""  # for the caller to make of that name
        if group.rank == 0 and group.place.one_host:
            memory = FileIO(linux.memfd_create("rte-file-pointer"), "r+")
            self._counter = memory, Lock(memory)
            self.name = f"/proc/{os.getpid()}/fd/{memory.fileno()}"
        elif group.rank == 0:
            self.name = f".rte-file-pointer-{os.urandom(8).hex()}"

    def advance(self, etypes: int) -> int:
        """Move it on alone, and return where it was."""
        with self._opening:
            if self._counter is None:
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

    def _open_counter(self, *, create: bool) -> FileIO:
        path, flags = self.path, os.O_RDWR | os.O_CREAT * create
        if create and not self._group.place.one_host:
            alternative = "call Read_ordered or Write_ordered"
            require_locks_across_hosts(os.path.dirname(path), "the shared pointer", alternative)
        return FileIO(nfs.with_fresh_names(path, lambda: os.open(path, flags, 0o600)), "r+")

    def meet(self, call: Agreement, value: object) -> tuple[int, tuple[Any, ...]]:
        """Wait for all ranks, and return where the pointer is and each one's value."""
        shares, values = zip(*call.allgather((self._own_share, value)), strict=True)
        return self._agreed + sum(shares), values

    def move_together(self, etypes: int) -> None:
        """For all ranks to call alike, after they `meet`."""
        self._agreed += etypes

    def advance_in_order(self, call: Agreement, etypes: int) -> int:
        """Move it on together, and return where this rank's part starts."""
        position, counts = self.meet(call, etypes)
        self.move_together(sum(counts))
        return position + int(sum(counts[: self._group.rank]))

    def close(self) -> None:
        """For when no rank uses it any more."""
        if self._counter:
            self._counter[0].close()
            if not self._group.place.one_host:
                with suppress(FileNotFoundError):
                    os.unlink(self.path)
