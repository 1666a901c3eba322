"""Make a command's SSH channel look like a socket. paramiko has no descriptor to write to."""

from __future__ import annotations

import socket
from collections.abc import Callable
from contextlib import suppress

import paramiko

from rte.pls.fanout import background
from rte.pls.link import PRINTED_LIMIT, Carrier

CHUNK = 1 << 18
BROKEN = (OSError, EOFError, paramiko.SSHException)


class Relay(Carrier):
    """Three threads that block where the stream blocks, so that nothing piles up between."""

    def __init__(self, channel: paramiko.Channel, disconnect: Callable[[], None]) -> None:
        self.stream, self._inner = socket.socketpair()
        self._channel = channel
        self._disconnect = disconnect
        self._errors = b""
        self._error_reader = background(self._keep_errors)
        self._sender = background(self._to_host)
        background(self._from_host)

    def printed(self) -> bytes:
        return self._errors

    def release(self, deadline: float) -> None:
        self._disconnect()

    def _keep_errors(self) -> None:
        """Unread, the error stream would fill the window that it shares with the link."""
        with suppress(*BROKEN):
            while data := self._channel.recv_stderr(CHUNK):
                self._errors = (self._errors + data)[-PRINTED_LIMIT:]

    def _to_host(self) -> None:
        try:
            while data := self._inner.recv(CHUNK):
                self._channel.sendall(data)
            self._channel.shutdown_write()
        except BROKEN:
            with suppress(OSError):  # so that a writer gets an error, and does not wait
                self._inner.shutdown(socket.SHUT_RD)

    def _from_host(self) -> None:
        with suppress(*BROKEN):
            while data := self._channel.recv(CHUNK):
                self._inner.sendall(data)
            self._error_reader.join(1)  # last words must be in before the end is seen
        with suppress(OSError):
            self._inner.shutdown(socket.SHUT_RDWR)
        self._sender.join()
        self._inner.close()
