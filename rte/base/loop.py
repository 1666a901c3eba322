"""The poll loop that the head and each daemon run on. Importing asyncio would cost a launch 50 ms.

Callbacks run one at a time and never block.
"""

from __future__ import annotations

import os
import select
import signal
import time
from collections import deque
from contextlib import suppress
from heapq import heappop, heappush
from itertools import count, islice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Callback = Callable[[], object]

_LONGEST_SLEEP = 3600.0  # poll takes its timeout as a C int of milliseconds
_REPEAT_SECONDS = 1.0
_terminated_at = float("-inf")  # when a loop last took SIGTERM


def expect_sigterm() -> None:
    """A scheduler that has ended the job's other processes may reach this one at any later time."""
    global _terminated_at
    if _terminated_at < 0:
        _terminated_at = float("inf")


def is_repeated(number: int) -> bool:
    """Tools such as `timeout` send SIGTERM twice, and the second is no new request."""
    global _terminated_at
    if number != signal.SIGTERM:
        return False
    _terminated_at = min(_terminated_at, now := time.monotonic())  # an expected one has come
    return now - _terminated_at <= _REPEAT_SECONDS


def _end_unless_repeated(number: int, _: object) -> None:
    if not is_repeated(number):
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)


class Loop:
    def __init__(self) -> None:
        self._poll = select.poll()  # unlike epoll, it takes the regular file that stdin may be
        self._readers: dict[int, Callback] = {}
        self._writers: dict[int, Callback] = {}
        self._timers: list[tuple[float, int, Callback]] = []
        self._order = count()
        self._handlers: dict[int, Callback] = {}
        self._wake_read, self._wake_write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.on_readable(self._wake_read, self._take_signals)

    def on_readable(self, fd: int, callback: Callback | None) -> None:
        """Call back while `fd` has data or has ended. None stops that."""
        self._watch(self._readers, fd, callback)

    def on_writable(self, fd: int, callback: Callback | None) -> None:
        self._watch(self._writers, fd, callback)

    def after(self, seconds: float, callback: Callback) -> None:
        heappush(self._timers, (time.monotonic() + seconds, next(self._order), callback))

    def every(self, seconds: float, callback: Callback) -> None:
        """Missed turns are not made up, so a count of turns leaves out time spent suspended."""

        def turn() -> None:
            self.after(seconds, turn)
            callback()

        self.after(seconds, turn)

    def on_signal(self, number: int, callback: Callback) -> None:
        self._handlers[number] = callback
        signal.set_wakeup_fd(self._wake_write, warn_on_full_buffer=False)
        signal.signal(number, lambda *_: None)

    def on_wake(self, callback: Callback) -> None:
        self._handlers[0] = callback

    def wake(self) -> None:
        """Have the `on_wake` callback run. This alone may be called from another thread."""
        with suppress(BlockingIOError):
            os.write(self._wake_write, b"\0")

    def run_until(self, finished: Callable[[], object]) -> None:
        timers = self._timers
        while not finished():
            pause = timers[0][0] - time.monotonic() if timers else _LONGEST_SLEEP
            for fd, events in self._poll.poll(1000 * min(max(pause, 0), _LONGEST_SLEEP)):
                if events & ~select.POLLOUT and (reader := self._readers.get(fd)):
                    reader()
                if events & ~select.POLLIN and (writer := self._writers.get(fd)):
                    writer()
            now = time.monotonic()
            while timers and timers[0][0] <= now:
                heappop(timers)[2]()

    def release_signals(self) -> None:
        """Give back the signals that end a process, and hear those that came."""
        for number in self._handlers.keys() & {signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP}:
            signal.signal(number, signal.SIG_DFL)
        if signal.SIGTERM in self._handlers:
            signal.signal(signal.SIGTERM, _end_unless_repeated)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.set_wakeup_fd(-1)
        with suppress(BlockingIOError):
            self._take_signals()

    def close(self) -> None:
        """The sockets that only its callbacks hold close with it."""
        self._readers.clear()
        self._writers.clear()
        os.close(self._wake_read)
        os.close(self._wake_write)

    def _watch(self, table: dict[int, Callback], fd: int, callback: Callback | None) -> None:
        if callback is not None:
            table[fd] = callback
        elif table.pop(fd, None) is None:
            return
        if events := select.POLLIN * (fd in self._readers) | select.POLLOUT * (fd in self._writers):
            self._poll.register(fd, events)
        else:
            self._poll.unregister(fd)

    def _take_signals(self) -> None:
        global _terminated_at
        for number in os.read(self._wake_read, 4096):
            if number == signal.SIGTERM:
                _terminated_at = time.monotonic()
            if handler := self._handlers.get(number):
                handler()


class Mailbox:
    """The way by which other threads have a loop call something, in the order posted."""

    def __init__(self, loop: Loop) -> None:
        self._posted: deque[Callback] = deque()
        self._is_due = False
        self._fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        loop.on_readable(self._fd, self._take)

    def __del__(self) -> None:
        """No sooner, since a thread may post after the loop has ended."""
        with suppress(AttributeError):
            os.close(self._fd)

    def post(self, callback: Callback) -> None:
        self._posted.append(callback)
        if not self._is_due:
            self._is_due = True
            os.eventfd_write(self._fd, 1)

    def _take(self) -> None:
        os.eventfd_read(self._fd)
        self._is_due = False
        for _ in range(len(self._posted)):
            self._posted.popleft()()


class Outbox:
    """Writes to a descriptor of our own without blocking. If the reader has left, it discards."""

    def __init__(self, loop: Loop, fd: int) -> None:
        os.set_blocking(fd, False)
        self._loop = loop
        self._fd = fd
        self._queue: deque[bytes | memoryview] = deque()
        self._when_empty: Callback | None = None
        self.open = True

    def write(self, *pieces: bytes) -> None:
        if self.open:
            idle = not self._queue
            self._queue += pieces
            if idle:
                self._flush()

    def pour(self, pipe: int, size: int) -> None:
        """Write bytes that wait in a pipe. The kernel passes on uncopied those that fit at once."""
        if self.open and not self._queue:
            with suppress(OSError):
                size -= os.splice(pipe, self._fd, size, flags=os.SPLICE_F_NONBLOCK)
        if size:
            self.write(os.read(pipe, size))

    def when_empty(self, callback: Callback) -> None:
        """Call back once, as soon as everything has been written or discarded."""
        if self._queue:
            self._when_empty = callback
        else:
            callback()

    def abandon(self) -> None:
        """Stop using the descriptor, which stays its owner's to close."""
        self.open = False
        self._queue.clear()
        self._flush()

    def _flush(self) -> None:
        queue = self._queue
        try:
            while queue:
                written = os.writev(self._fd, list(islice(queue, 64)))
                while queue and written >= len(queue[0]):
                    written -= len(queue.popleft())
                if written:
                    queue[0] = memoryview(queue[0])[written:]
        except BlockingIOError:
            self._loop.on_writable(self._fd, self._flush)
            return
        except OSError:
            self.open = False
            queue.clear()
        self._loop.on_writable(self._fd, None)
        if callback := self._when_empty:
            self._when_empty = None
            callback()
