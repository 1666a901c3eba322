"""Carry the ranks' stdio over the link, no faster than the far end takes it."""

from __future__ import annotations

import fcntl
import os
import sys
import termios
from contextlib import suppress

from rte.daemon.loop import Outbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from rte.daemon.channel import Channel
    from rte.daemon.loop import Loop

_PIPE_SIZE = 1 << 16  # the kernel's default
_BUSY_PIPE_SIZE = 1 << 18


class Forwarder:
    """Sends one kind of output, stdout or stderr, for as long as the head gives credit.

    Without credit it stops reading, so the pipes fill and the ranks wait.
    """

    def __init__(self, loop: Loop, channel: Channel, kind: int) -> None:
        self._loop = loop
        self._channel = channel
        self._kind = kind
        self._credit = 0
        self._pipes: dict[int, int] = {}  # descriptor: rank's id, the longest unread first
        self._writers_are_dead = False

    @property
    def finished(self) -> bool:
        return not self._pipes

    def add(self, fd: int, rank_id: int) -> None:
        os.set_blocking(fd, False)
        self._pipes[fd] = rank_id
        self._watch(fd)

    def grant(self, size: int) -> None:
        starved = self._credit <= 0
        self._credit += size
        if starved:
            self._watch_all()
        if self._writers_are_dead:
            self.finish()

    def finish(self) -> None:
        """Take what is left. A process outside the job may hold a pipe, so expect no end."""
        self._writers_are_dead = True
        while self._pipes and self._credit > 0:
            self._read(next(iter(self._pipes)))

    def _watch(self, fd: int) -> None:
        self._loop.on_readable(fd, (lambda: self._read(fd)) if self._credit > 0 else None)

    def _watch_all(self) -> None:
        for fd in self._pipes:
            self._watch(fd)

    def _read(self, fd: int) -> None:
        rank_id = self._pipes.pop(fd)
        size = _backlog(fd)
        if size >= _PIPE_SIZE:
            self._channel.pour(self._kind, rank_id, fd, size)
            if size == _PIPE_SIZE:
                with suppress(OSError):  # the user's allowance of pipe memory is used up
                    fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, _BUSY_PIPE_SIZE)
        elif (data := self._take(fd)) is not None:
            self._channel.send_data(self._kind, rank_id, data)
            if not (size := len(data)):
                self._loop.on_readable(fd, None)
                os.close(fd)
                return
        self._pipes[fd] = rank_id
        self._credit -= size
        if self._credit <= 0:
            self._watch_all()

    def _take(self, fd: int) -> bytes | None:
        """No bytes mean the end, and None that there is nothing yet."""
        try:
            return os.read(fd, _BUSY_PIPE_SIZE)
        except BlockingIOError:
            return b"" if self._writers_are_dead else None
        except OSError:  # how a pseudo-terminal says that it has ended
            return b""


def _backlog(fd: int) -> int:
    """Of a pipe; a terminal never holds much."""
    try:
        return int.from_bytes(fcntl.ioctl(fd, termios.FIONREAD, bytes(4)), sys.byteorder)
    except OSError:
        return 0


class Feeder:
    """Writes mpirun's stdin to the ranks that read it, one piece at a time."""

    def __init__(self, loop: Loop, on_fed: Callable[[bool], object]) -> None:
        self._loop = loop
        self._on_fed = on_fed  # told whether any rank still reads
        self._pipes: dict[int, Outbox] = {}
        self._unwritten = 0

    def add(self, fd: int) -> None:
        self._pipes[fd] = Outbox(self._loop, fd)

    def feed(self, data: bytes) -> None:
        if not data:
            while self._pipes:
                fd, outbox = self._pipes.popitem()
                outbox.abandon()
                os.close(fd)
            return
        self._unwritten = len(self._pipes)
        for outbox in self._pipes.values():
            outbox.write(data)
            outbox.when_empty(self._written)

    def _written(self) -> None:
        self._unwritten -= 1
        if not self._unwritten:
            self._on_fed(any(outbox.open for outbox in self._pipes.values()))
