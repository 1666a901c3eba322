"""Sends the ranks' trace records to the head, from the memfds of rte.tools.spool.

A memfd outlives its rank, so all that a killed rank recorded still comes home.
"""

from __future__ import annotations

import mmap
import os

from rte.protocol.link import RECORDS, SAMPLES
from rte.protocol.trace_format import WINDOW, filled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rte.base.loop import Loop
    from rte.protocol.link import LinkEnd

_IDLE_SECONDS = 0.02


class TraceForwarder:
    """It sends one piece at a time, so that the link's other traffic never waits for long."""

    def __init__(self, loop: Loop, link: LinkEnd) -> None:
        self._loop = loop
        self._link = link
        # By kind of frame, rank's id and memfd; the longest ago first.
        self._sent: dict[tuple[int, int, int], int] = {}
        self._is_busy = False
        loop.every(_IDLE_SECONDS, self._wake)

    def add(self, rank_id: int, records: int, stacks: int) -> None:
        """The stacks are text with no zero byte, so all that is there counts as filled."""
        self._sent[RECORDS, rank_id, records] = self._sent[SAMPLES, rank_id, stacks] = 0

    def finish(self) -> None:
        """Send the rest, once the ranks are dead."""
        self._wake()
        self._loop.run_until(lambda: not self._is_busy or not self._link.open)

    def _wake(self) -> None:
        if not self._is_busy:
            self._send_next()

    def _send_next(self) -> None:
        self._is_busy = any(self._send(*spool) for spool in list(self._sent))
        if self._is_busy:
            self._link.outbox.when_empty(lambda: self._loop.after(0, self._send_next))

    def _send(self, kind: int, rank_id: int, memory: int) -> bool:
        start = self._sent[kind, rank_id, memory]
        if os.pread(memory, 1, start) in (b"", b"\0"):
            return False
        size = filled(os.pread(memory, WINDOW - start % WINDOW, start))
        # Read again: the first copy may have had a record's kind, and not yet its other fields.
        self._link.send_data(kind, rank_id, os.pread(memory, size, start))
        del self._sent[kind, rank_id, memory]
        self._sent[kind, rank_id, memory] = end = start + size
        if end % WINDOW == 0:
            with mmap.mmap(memory, WINDOW, offset=end - WINDOW) as window:
                window.madvise(mmap.MADV_REMOVE)
        return True
