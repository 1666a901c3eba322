"""Work on all hosts at once, while the main thread puts their questions to the user."""

from __future__ import annotations

import os
import queue
import sys
import termios
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Generic, TypeVar

from rte.launcher.pls.failure import HostFailure, listed

PATIENCE = 4.0  # seconds

Item = TypeVar("Item")
Result = TypeVar("Result")
Errand = Callable[[], object]


def settle(future: Future[Result], work: Callable[[], Result]) -> None:
    try:
        future.set_result(work())
    except Exception as error:
        future.set_exception(error)


class Once(Generic[Item, Result]):
    """A cache for threads: the first to ask for a key does the work, and the others wait."""

    def __init__(self) -> None:
        self._futures: dict[Item, Future[Result]] = {}

    def get(self, key: Item, work: Callable[[], Result]) -> Result:
        fresh: Future[Result] = Future()
        future = self._futures.setdefault(key, fresh)
        if future is fresh:
            settle(future, work)
        return future.result()


class Fanout:
    """Only the main thread touches the terminal, so that Ctrl-C at a prompt restores its echo.

    If that thread does not wait here itself, `post` hands it the questions.
    """

    def __init__(self, post: Callable[[Errand], object] | None = None) -> None:
        self.turn = threading.Lock()  # held over one host's questions, to keep them together
        self._post = post or (lambda errand: errand())
        self._errands: queue.SimpleQueue[Errand] | None = None  # while the main thread waits

    def run(
        self, starts: Mapping[str, Callable[[], Result]], quiet: bool
    ) -> dict[str, Result | HostFailure]:
        """Call each host's function in a thread."""
        futures: dict[str, Future[Result]] = {host: Future() for host in starts}
        return self.wait(
            futures,
            lambda: [background(settle, futures[host], start) for host, start in starts.items()],
            quiet,
        )

    def wait(
        self, futures: Mapping[str, Future[Result]], begin: Errand, quiet: bool
    ) -> dict[str, Result | HostFailure]:
        """Call `begin`, and wait for each host's result. A terminal is told which are slow."""
        errands: queue.SimpleQueue[Errand] = queue.SimpleQueue()
        pending = {future: host for host, future in futures.items()}
        for future in futures.values():
            future.add_done_callback(lambda done: errands.put(lambda: pending.pop(done)))
        patience = None if quiet or not os.isatty(2) else PATIENCE
        with self._taking_questions(errands):
            begin()
            while pending:
                try:
                    errands.get(timeout=patience)()
                except queue.Empty:
                    slow = listed(list(pending.values()))
                    print(f"mpirun: still starting {slow}", file=sys.stderr)
                    patience = None
        return {host: _result_or_failure(future) for host, future in futures.items()}

    @contextmanager
    def _taking_questions(self, errands: queue.SimpleQueue[Errand]) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        self._errands = errands
        try:
            yield
        finally:
            self._errands = None

    def can_ask(self) -> bool:
        """Whether there is a terminal, and we are not a job in its background."""
        try:
            with open("/dev/tty", "rb", buffering=0) as terminal:
                return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
        except OSError:
            return False

    def ask(self, prompt: str, echo: bool = False) -> str:
        """Wait for the user's answer. The host's thread must hold `turn`."""
        answer: Future[str] = Future()
        hand_over = errands.put if (errands := self._errands) else self._post
        hand_over(lambda: settle(answer, lambda: _prompt(prompt, echo)))
        return answer.result()


def background(work: Callable[..., object], *args: object) -> threading.Thread:
    """Start a thread that cannot keep mpirun from exiting."""
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread


def _result_or_failure(future: Future[Result]) -> Result | HostFailure:
    try:
        return future.result()
    except HostFailure as failure:
        return failure


def _prompt(text: str, echo: bool) -> str:
    with open("/dev/tty", "r+b", buffering=0) as terminal, _echo(terminal.fileno(), echo):
        terminal.write(os.fsencode(text))
        return os.fsdecode(terminal.readline()).rstrip("\r\n")


@contextmanager
def _echo(fd: int, on: bool) -> Iterator[None]:
    saved = termios.tcgetattr(fd)
    modes = list(saved)
    if not on:
        modes[3] = modes[3] & ~termios.ECHO | termios.ECHONL
    termios.tcsetattr(fd, termios.TCSADRAIN, modes)
    try:
        yield
    finally:
        termios.tcsetattr(fd, termios.TCSADRAIN, saved)
