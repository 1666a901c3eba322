"""Merge the byte streams of many ranks into one, without tearing a line.

A part of a line is shown at once, since it may be a prompt. Its writer then has the floor: the
others are held back until that line ends, or until their patience does. No byte is added to a
stream that has no tags.
"""

from __future__ import annotations

import re
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from rte.base.loop import Loop

MOST_HELD = 24 << 20
_REDRAW_PATIENCE = 0.1  # a progress bar never ends its line, and is soon drawn again
_STDIO_BLOCK = 4096
_LINE_START = rb"(\n|\r(?![\r\n]))(?!\Z)"


class Source:
    """One stream of one rank."""

    __slots__ = ("cut", "ended", "held", "tag")

    def __init__(self, tag: Callable[[], bytes] | None = None) -> None:
        self.tag = tag
        self.held = bytearray()
        self.cut = False  # its last piece was a full stdio buffer, and so is no prompt
        self.ended = False


class Merger:
    def __init__(
        self,
        loop: Loop,
        write: Callable[[bytes | memoryview], object],
        patience: float,
        stalled: Callable[[], bool] = lambda: False,
    ) -> None:
        """While the reader is `stalled` no line can be finished, so nobody loses patience."""
        self._loop = loop
        self._write = write
        self._patience = patience
        self._stalled = stalled
        self._waiting: dict[Source, None] = {}  # those that hold bytes, in order of arrival
        self._held = 0
        self._writer: Source | None = None  # who left the last line open
        self._has_floor = False
        self._redrawn = False
        self._waited_since: float | None = None

    def add(self, source: Source, data: bytes, alone: bool = False) -> None:
        """No bytes mean that the source has ended. One that is `alone` has nobody to tear it."""
        source.ended = not data
        source.cut = bool(data) and not alone and len(data) % _STDIO_BLOCK == 0
        ready = len(data) if alone else data.rfind(b"\n") + 1
        if ready and (self._writer is source or not self._has_floor):
            self._release(source, len(source.held))
            self._emit(source, data, ready)
            data = data[ready:]
        source.held += data
        self._held += len(data)
        if source.held:
            self._waiting[source] = None
        self._pump()
        if self._held > MOST_HELD:
            self._take_floor()

    def say(self, text: bytes) -> None:
        """Write whole lines of the head's own, at once."""
        self._write(b"\n" + text if self._writer else text)
        self.line_ended()

    def line_ended(self) -> None:
        """The terminal has ended the open line itself, by echoing the user's Enter."""
        self._writer, self._has_floor = None, False
        self._pump()

    def flush(self) -> None:
        for source in (self._writer, *self._waiting):
            if source and source.held:
                self._release(source, source.held.rfind(b"\n") + 1)
        for source in list(self._waiting):
            self._release(source, len(source.held))

    def _pump(self) -> None:
        if self._has_floor and (writer := self._writer):
            self._release(writer, writer.held.rfind(b"\n") + 1 or len(writer.held))
            self._has_floor &= not writer.ended
        if not self._has_floor:
            self._waited_since = None
            for source in list(self._waiting):
                self._release(source, source.held.rfind(b"\n") + 1)
            for source in list(self._waiting):
                if not self._has_floor and (not source.cut or len(source.held) > 4 * _STDIO_BLOCK):
                    self._release(source, len(source.held))
        if self._has_floor and self._waiting and self._waited_since is None:
            self._wait()

    def _wait(self) -> None:
        since = self._waited_since = time.monotonic()

        def run_out() -> None:
            if self._waited_since == since:
                (self._wait if self._stalled() else self._take_floor)()

        self._loop.after(_REDRAW_PATIENCE if self._redrawn else self._patience, run_out)

    def _take_floor(self) -> None:
        self._waited_since = None
        if self._held > MOST_HELD:
            self.flush()
        elif any(not source.cut or b"\n" in source.held for source in self._waiting):
            self._has_floor = False
            self._pump()

    def _release(self, source: Source, length: int) -> None:
        if length:
            data = bytes(memoryview(source.held)[:length])
            del source.held[:length]
            self._held -= length
            if not source.held:
                del self._waiting[source]
            self._emit(source, data, length)

    def _emit(self, source: Source, data: bytes, end: int) -> None:
        """Write up to `end`: without a copy, unless there are tags."""
        continues = self._writer is source
        if source.tag:
            tag = source.tag()
            opening = b"" if continues else b"\n" + tag if self._writer else tag
            self._write(opening + _tag_inner_lines(data[:end], tag))
        else:
            self._write(memoryview(data)[:end])
        if data.endswith(b"\n", 0, end):
            self._writer, self._has_floor = None, False
        else:
            self._redrawn = b"\r" in data or (continues and self._redrawn)
            self._writer, self._has_floor = source, not source.ended


def _tag_inner_lines(data: bytes, tag: bytes) -> bytes:
    """A carriage return starts a line too, or a progress bar would draw over its tag."""
    if b"\r" in data:
        return re.sub(_LINE_START, lambda start: start[0] + tag, data)
    return data[:-1].replace(b"\n", b"\n" + tag) + data[-1:]
