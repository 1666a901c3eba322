"""The user's terminal, as a file for a debugger in a rank; see `rte.protocol.debugging`."""

from __future__ import annotations

import io
import json
import signal
import sys
import threading
import time
from _socket import SHUT_WR, socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

Completer = Callable[[str, int, int], list[str]]  # from a line, and where its word begins and ends
Connect = Callable[[], socket]
Exchange = Callable[[socket, str], str]

_PIECE = 1 << 18  # characters in one request
_SHOW_SECONDS = 0.2  # after which a command that is still running shows what it has printed
_MOST_MATCHES = 1000


class _Session:
    """One stop of one thread. Until it `is_open` it uses the rank's own stdin and stdout."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self.is_open = False
        self.command_prompt = ""
        self.complete: Completer = lambda *_: []
        self._stdin, self._stdout = sys.stdin, sys.stdout
        self._unshown = io.StringIO()
        self._asked_at = 0.0
        self._is_asking = self._is_interrupted = False

    @contextmanager
    def opened(self, connect: Connect, stop: dict[str, str]) -> Iterator[None]:
        with ExitStack() as cleanup:
            with suppress(OSError):  # the daemon is gone
                self._connection = connect()
                cleanup.callback(self._hang_up)
                self.is_open = "open" in self.ask(stop)
            if self.is_open and threading.current_thread() is threading.main_thread():
                handler = signal.signal(signal.SIGINT, self._on_interrupt)
                cleanup.callback(signal.signal, signal.SIGINT, handler or signal.SIG_DFL)
            try:
                yield
            finally:
                with suppress(KeyboardInterrupt):
                    self._show(self._take())

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        self._is_asking = True
        try:
            reply = self._exchange(self._connection, json.dumps(request))
        finally:
            self._is_asking, self._asked_at = False, time.monotonic()
        answer: dict[str, Any] = json.loads(reply or "{}")
        was_interrupted, self._is_interrupted = self._is_interrupted, False
        if "interrupt" in answer or (was_interrupted and "prompt" not in request):
            raise KeyboardInterrupt
        return answer

    def write(self, text: str) -> None:
        if not self.is_open:
            print(text, end="", file=self._stdout, flush=True)
            return
        self._unshown.write(text)
        is_due = time.monotonic() - self._asked_at > _SHOW_SECONDS or self._unshown.tell() > _PIECE
        if is_due and text.endswith("\n"):
            self._show(self._take())

    def readline(self) -> str:
        if not self.is_open:  # a script may be answering
            return self._stdin.readline() if self._stdin else ""
        output, newline, prompt = self._take().rpartition("\n")
        output += newline
        self._show(output[:-_PIECE])
        request = {"prompt": prompt[-_PIECE:], "is_command": prompt == self.command_prompt}
        answer = self.ask({**request, "output": output[-_PIECE:]})
        while "complete" in answer:
            matches: list[str] = []
            with suppress(Exception):  # it runs the program's own `__getattr__`
                matches = sorted(set(self.complete(*answer["complete"])))
            answer = self.ask({**request, "output": "", "matches": matches[:_MOST_MATCHES]})
        return str(answer.get("line", ""))

    def _hang_up(self) -> None:
        """Wait for the daemon, so that the head hears of it before what the rank does next."""
        with suppress(OSError):
            self._connection.shutdown(SHUT_WR)
            self._connection.recv(1)
        self._connection.close()

    def _take(self) -> str:
        text, self._unshown = self._unshown.getvalue(), io.StringIO()
        return text

    def _show(self, text: str) -> None:
        for start in range(0, len(text), _PIECE):
            self.ask({"output": text[start : start + _PIECE]})

    def _on_interrupt(self, *_: object) -> None:
        """A request that was cut short would leave its answer for the next."""
        if not self._is_asking:
            raise KeyboardInterrupt
        self._is_interrupted = True


class Console(io.TextIOBase):
    """All debuggers of a process share it, so that one within another keeps the terminal."""

    encoding = "utf-8"

    def __init__(self, rank: str, connect: Connect, exchange: Exchange) -> None:
        self.rank = rank
        self._connect = connect
        self._exchange = exchange
        self._sessions: dict[int, _Session] = {}  # by thread

    @property
    def session(self) -> _Session | None:
        return self._sessions.get(threading.get_ident())

    @contextmanager
    def stopped(self, reason: str, **details: str) -> Iterator[_Session]:
        if self.session:
            yield self.session
            return
        session = self._sessions[threading.get_ident()] = _Session(self._exchange)
        try:
            with session.opened(self._connect, {"reason": reason, **details}):
                yield session
        finally:
            del self._sessions[threading.get_ident()]

    def write(self, text: str, /) -> int:
        """Other threads come here too, while pdb has replaced `sys.stdout`."""
        if session := self.session:
            session.write(text)
        else:
            print(text, end="", file=sys.__stdout__, flush=True)
        return len(text)

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        return session.readline() if (session := self.session) else ""

    def close(self) -> None:
        """`exit()` closes `sys.stdin`, which this may be."""
