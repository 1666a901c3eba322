"""Work on all hosts at once, while the main thread puts their questions to the user."""

from __future__ import annotations

import os
import queue
import termios
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, TypeVar

from rte.pls.failure import HostFailure

Item = TypeVar("Item")
Result = TypeVar("Result")


class Outcome(Generic[Result]):
    """A result or an exception, handed from one thread to others."""

    def __init__(self) -> None:
        self._done = threading.Event()
        self._error: BaseException | None = None

    def settle(self, work: Callable[[], Result]) -> None:
        try:
            self._value = work()
        except Exception as error:
            self._error = error
        self._done.set()

    def get(self) -> Result:
        self._done.wait()
        if self._error:
            raise self._error
        return self._value


class Once(Generic[Item, Result]):
    """A cache for threads: the first to ask for a key does the work, and the others wait."""

    def __init__(self) -> None:
        self._outcomes: dict[Item, Outcome[Result]] = {}

    def get(self, key: Item, work: Callable[[], Result]) -> Result:
        fresh: Outcome[Result] = Outcome()
        outcome = self._outcomes.setdefault(key, fresh)
        if outcome is fresh:
            outcome.settle(work)
        return outcome.get()


class Fanout:
    """Only the main thread touches the terminal, so that Ctrl-C at a prompt restores its echo."""

    def __init__(self) -> None:
        self.turn = threading.RLock()  # held over one host's questions, to keep them together
        self._errands: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()

    def run(
        self, work: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result | HostFailure]:
        def attempt(item: Item) -> Result | HostFailure:
            try:
                return work(item)
            except HostFailure as failure:
                return failure

        def worker(item: Item, outcome: Outcome[Result | HostFailure]) -> None:
            outcome.settle(lambda: attempt(item))
            self._errands.put(None)

        outcomes: list[Outcome[Result | HostFailure]] = [Outcome() for _ in items]
        for pair in zip(items, outcomes, strict=True):
            background(worker, *pair)
        for _ in items:
            while errand := self._errands.get():
                errand()
        return [outcome.get() for outcome in outcomes]

    def can_ask(self) -> bool:
        """Whether there is a terminal, and we are not a job in its background."""
        try:
            with open("/dev/tty", "rb", buffering=0) as terminal:
                return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
        except OSError:
            return False

    def ask(self, prompt: str, echo: bool = False) -> str:
        """Called by a host's thread: wait for its turn, then for the user's answer."""
        answer: Outcome[str] = Outcome()
        with self.turn:
            self._errands.put(lambda: answer.settle(lambda: _prompt(prompt, echo)))
            return answer.get()


def background(work: Callable[..., object], *args: object) -> threading.Thread:
    """Start a thread that cannot keep mpirun from exiting."""
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread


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
