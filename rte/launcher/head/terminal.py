"""The user's terminal, on which `line_editor.py` reads each line for a debugger."""

from __future__ import annotations

import json
import os
import signal
import socket
import sys
import termios
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from rte.base import processes
from rte.base.loop import Outbox
from rte.launcher.head.stdin import in_background

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from rte.base.loop import Loop

_EDITOR = os.path.join(os.path.dirname(__file__), "line_editor.py")
_OUTPUT_SECONDS = 0.05  # for what a rank printed just before its prompt to get here
_HISTORY = 1000
# The head hears these too, and decides what they mean.
_BLOCKED = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGTERM, signal.SIGHUP)


class Terminal:
    """It raises OSError if mpirun has none. All ranks share its history."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._fd = os.open("/dev/tty", os.O_RDWR)
        self._history: deque[str] = deque(maxlen=_HISTORY)
        self._editor: _Editor | None = None

    @property
    def is_busy(self) -> bool:
        return self._editor is not None

    @property
    def in_background(self) -> bool:
        return in_background(self._fd)

    def ask(
        self, request: Mapping[str, Any], on_answer: Callable[[dict[str, Any]], object]
    ) -> None:
        """Requests and answers are those of `rte.protocol.debugging`."""

        def take(answer: dict[str, Any]) -> None:
            if "complete" not in answer:
                self.withdraw()
            line = answer.get("line", "").rstrip("\n")
            if line.strip() and [line] != list(self._history)[-1:]:
                self._history.append(line)
            on_answer(answer)

        try:
            editor = self._editor = _Editor(self._loop, self._fd, take)
        except (OSError, termios.error):  # it has hung up, or there is no room for a process
            self._loop.after(0, lambda: on_answer({"line": ""}))
            return
        whole = {**request, "history": list(self._history)}
        self._loop.after(_OUTPUT_SECONDS * ("prompt" in request), lambda: editor.send(whole))

    def offer(self, matches: list[str]) -> None:
        """Answer a request to complete a word."""
        if self._editor:
            self._editor.send({"matches": matches})

    def withdraw(self) -> None:
        """Take back the prompt, if there is one, and leave the terminal as it was found."""
        if editor := self._editor:
            self._editor = None
            editor.close()

    def close(self) -> None:
        self.withdraw()
        os.close(self._fd)


class _Editor:
    def __init__(self, loop: Loop, fd: int, on_answer: Callable[[dict[str, Any]], object]) -> None:
        self._loop = loop
        self._fd = fd
        self._on_answer = on_answer
        self._modes = termios.tcgetattr(fd)
        self._received = b""
        self._socket, far = socket.socketpair()
        with far:
            moves = ((fd, 0), (fd, 1), (fd, 2), (far.fileno(), 3))
            self._pid = os.posix_spawn(
                sys.executable,
                [sys.executable, "-I", "-S", _EDITOR],
                os.environ,
                file_actions=[(os.POSIX_SPAWN_DUP2, *move) for move in moves],
                setsigmask=(*_BLOCKED, *processes.WARNINGS),
            )
        self._outbox = Outbox(loop, self._socket.fileno())
        loop.on_readable(self._socket.fileno(), self._read)

    def send(self, message: Mapping[str, Any]) -> None:
        self._outbox.write(json.dumps(message).encode() + b"\n")

    def close(self) -> None:
        os.kill(self._pid, signal.SIGKILL)
        with suppress(ChildProcessError):  # mpirun was started with SIGCHLD ignored
            os.waitpid(self._pid, 0)
        if not in_background(self._fd):
            with suppress(termios.error):
                if termios.tcgetattr(self._fd) != self._modes:  # so a prompt is open
                    termios.tcsetattr(self._fd, termios.TCSANOW, self._modes)
                    os.write(self._fd, b"\n")
        if self._outbox.open:
            self._outbox.abandon()
        self._loop.on_readable(self._socket.fileno(), None)
        self._socket.close()

    def _read(self) -> None:
        piece = b""
        with suppress(ConnectionError):
            piece = self._socket.recv(1 << 16)
        self._received += piece
        if not piece:
            self._on_answer({"line": ""})
        elif piece.endswith(b"\n"):
            answer, self._received = json.loads(self._received), b""
            self._on_answer(answer)
