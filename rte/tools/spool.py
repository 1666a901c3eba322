"""Where a rank's records go: a file that it maps one window at a time, so a kill loses nothing.

On mpirun's host that is the rank's file in the trace. Elsewhere it is a memfd, which the daemon
sends home and empties from the front. The samples of its stack go the same way, to a second file.
"""

import mmap
import os
import sys
import time

from rte.base import linux
from rte.mpi.base import pmi_session
from rte.mpi.binding.core import process
from rte.protocol import trace_format
from rte.protocol.trace_format import HEADER, MAGIC, VERSION, WINDOW

_MOST_UNSENT = 8 * WINDOW
_PAUSE = 0.002
_BLANK = bytes(WINDOW)


class Spool:
    """On making one, rank 0 clears `directory` unless mpirun has. The others must wait for that."""

    def __init__(self, directory: str) -> None:
        self._descriptor = linux.memfd_create("rte-trace")
        self._stacks = linux.memfd_create("rte-stacks")
        self._size = 0
        registry = pmi_session.registry
        place = {}
        if registry and registry.ours:
            place = registry.hand_over("rte_trace", self._descriptor, self._stacks)
        self._is_collected = "collected" in place
        self._path = os.fsdecode(bytes.fromhex(place.get("path", "")))
        if not (self._is_collected or self._path):
            self._path = trace_format.rank_file(directory, process.me.rank)
            if process.me.rank == 0:
                trace_format.make_room(directory)

    def open(self) -> None:
        if not self._is_collected:
            os.close(self._descriptor)
            os.close(self._stacks)
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o666)

    def open_stacks(self) -> int:
        if self._is_collected:
            return self._stacks
        path = trace_format.stacks_file(self._path)
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)

    def next_window(self) -> memoryview | None:
        """A full disk ends the recording, and not the job."""
        start = self._size
        while self._is_collected and self._is_unsent(start - _MOST_UNSENT):
            time.sleep(_PAUSE)
        try:
            while self._size < start + WINDOW:  # a store to a page with no room would be a SIGBUS
                rest = _BLANK[self._size - start :]
                self._size += os.pwrite(self._descriptor, rest, self._size)
            window = memoryview(mmap.mmap(self._descriptor, WINDOW, offset=start))
        except OSError as error:
            what = f"rank {process.me.rank} cannot write more of its trace"
            print(f"rte: {what}: {error.strerror}.", file=sys.stderr)
            return None
        if start:
            return window
        HEADER.pack_into(window, 0, MAGIC, VERSION)
        return window[HEADER.size :]

    def _is_unsent(self, position: int) -> bool:
        return position >= 0 and os.pread(self._descriptor, 1, position) != b"\0"
