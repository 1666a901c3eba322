"""Raises `Interrupted` in a test that cannot go on. `rte.launcher.head.stalls` decides when.

The kernel announces mpirun's word by a signal, so a rank needs no thread, and no message of ours
disturbs the detection of a deadlock.
"""

from __future__ import annotations

import fcntl
import os
import signal
import socket
import sys
from _socket import socket as RawSocket  # a fixture that forbids the network cannot patch it
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import TracebackType

import pytest

from rte.mpi.runtime import signal_handlers
from rte.protocol import pmi_wire

_LONGEST_REPLY = 1 << 20


class Interrupted(pytest.fail.Exception):  # type: ignore[misc, name-defined]
    """It is no `Exception`, so the code under test lets it pass."""

    __module__ = "builtins"  # for a short name in reports, as pytest's own have


@dataclass(frozen=True)
class Stall:
    place: str  # the MPI call that the rank was blocked in, if it was
    deadlock: str  # mpirun's report, unless a rank had failed
    is_bystander: bool  # the rank was not cleaning up after an exception of its own


class Interruption:
    def __init__(self) -> None:
        self.is_allowed = False  # the user's code runs, and pytest would catch the exception
        self._stall: Stall | None = None
        self._address = "\0" + os.environ[pmi_wire.ADDRESS_VARIABLE]
        self._rank = os.environ["PMI_RANK"]
        self._generation = 0
        self._daemon = RawSocket(socket.AF_UNIX)
        signal_handlers.ignored_modules.update((__name__, "pytest_timeout"))
        signal.signal(pmi_wire.STALL_SIGNAL, self._on_signal)

    def listen(self) -> None:
        """Drop whatever mpirun has yet to say of earlier tests. All ranks call this together."""
        self._generation += 1
        daemon = RawSocket(socket.AF_UNIX)
        daemon.settimeout(None)
        daemon.connect(self._address)
        fcntl.fcntl(daemon, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(daemon, fcntl.F_SETSIG, pmi_wire.STALL_SIGNAL)
        fcntl.fcntl(daemon, fcntl.F_SETFL, os.O_ASYNC)
        self._daemon, earlier = daemon, self._daemon
        _close(earlier)
        self._tell("rte_await_stall")

    def close(self) -> None:
        _close(self._daemon)

    def report_failure(self, grace: float) -> None:
        self._tell("rte_test_failed", grace=grace)

    def take_stall(self) -> Stall | None:
        """Return what has interrupted this rank since the last call."""
        stall, self._stall = self._stall, None
        return stall

    @contextmanager
    def allowed(self) -> Iterator[None]:
        __tracebackhide__ = True
        was_allowed, self.is_allowed = self.is_allowed, True
        try:
            yield
            return
        except Interrupted as interrupted:
            _end_at_the_call(interrupted.__traceback__)
            if not (failure := _failure_before(interrupted)):
                raise
            self._stall = Stall("", "", is_bystander=False)
        finally:
            self.is_allowed = was_allowed
        context = failure.__context__
        try:
            raise failure
        finally:
            failure.__context__ = context  # and not the interruption

    def _tell(self, cmd: str, **fields: object) -> None:
        request = pmi_wire.encode(cmd, rank=self._rank, generation=self._generation, **fields)
        self._daemon.sendall(request)

    def _on_signal(self, *_: object) -> None:
        __tracebackhide__ = True
        try:
            line = self._daemon.recv(_LONGEST_REPLY, socket.MSG_DONTWAIT | socket.MSG_PEEK)
            if not line.endswith(b"\n"):
                return
            reply = pmi_wire.decode(self._daemon.recv(len(line), socket.MSG_DONTWAIT))
        except OSError:  # the signal was about an earlier connection
            return
        self._tell("rte_await_stall")  # a `finally` may block too
        if self.is_allowed:
            place, deadlock = (pmi_wire.unescape(reply[key]) for key in ("place", "deadlock"))
            self._stall = self._stall or Stall(place, deadlock, sys.exception() is None)
            raise Interrupted("deadlock" if deadlock else "the test has failed on another rank")


def _close(daemon: RawSocket) -> None:
    if daemon.fileno() >= 0:
        fcntl.fcntl(daemon, fcntl.F_SETFL, 0)  # a forked child may hold it open
        daemon.close()


def _failure_before(error: BaseException | None) -> BaseException | None:
    """Find the assertion or skip after which the rank blocked, in a ``finally`` or a ``with``."""
    while isinstance(error, Interrupted):
        error = error.__context__
    outcomes = AssertionError, pytest.fail.Exception, pytest.skip.Exception
    return error if isinstance(error, outcomes) else None


def _end_at_the_call(traceback: TracebackType | None) -> None:
    last = None
    while traceback:
        module = str(traceback.tb_frame.f_globals.get("__name__"))
        if not module.startswith(("rte.mpi.", __name__)):
            last = traceback
        traceback = traceback.tb_next
    if last:
        last.tb_next = None
