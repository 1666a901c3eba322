"""A port for srun's tasks to call, at the head or at their parent in a tree.

It is open only while they start.
"""

from __future__ import annotations

import errno
import hmac
import queue
import random
import socket
from collections.abc import Iterable
from contextlib import suppress

from rte.base.errors import RteError
from rte.launcher.pls.failure import HostFailure
from rte.launcher.pls.fanout import background


class Callers:
    def __init__(
        self, names: Iterable[str], secret: str, ports: range | None, timeout: float
    ) -> None:
        self._awaited: dict[str, queue.SimpleQueue[socket.socket | HostFailure]] = {
            name: queue.SimpleQueue() for name in names
        }
        self._secret = secret.encode()
        self._listener = _listen(len(self._awaited), ports)
        self.port: int = self._listener.getsockname()[1]
        background(self._accept, timeout)

    def wait_for(self, name: str, seconds: float) -> socket.socket | HostFailure | None:
        """Return a host's call, or why there will be none. A later call is turned away."""
        try:
            return self._awaited[name].get(timeout=seconds)
        except queue.Empty:
            return None
        finally:
            self.forget(name)

    def give_up(self, name: str, failure: HostFailure) -> None:
        if arrival := self._awaited.get(name):
            arrival.put(failure)

    def forget(self, name: str) -> None:
        self._awaited.pop(name, None)
        if not self._awaited:
            with suppress(OSError):
                self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self, timeout: float) -> None:
        with self._listener, suppress(OSError):
            while True:
                background(self._admit, self._listener.accept()[0], timeout)

    def _admit(self, stream: socket.socket, timeout: float) -> None:
        with suppress(OSError), stream:
            stream.settimeout(timeout)
            with stream.makefile("rb", buffering=0) as unbuffered:
                secret, _, name = unbuffered.readline(512).strip().partition(b" ")
            arrival = self._awaited.get(name.decode(errors="replace"))
            if arrival and hmac.compare_digest(secret, self._secret):
                stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                arrival.put(socket.socket(fileno=stream.detach()))


def _listen(backlog: int, ports: range | None) -> socket.socket:
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    for port in random.sample(ports, len(ports)) if ports else [0]:
        try:
            return socket.create_server(
                ("", port), family=family, backlog=backlog + 16, dualstack_ipv6=both
            )
        except OSError as error:
            if not ports or error.errno != errno.EADDRINUSE:
                raise
    raise RteError(
        "every port of Slurm's SrunPortRange is in use on this host.",
        remedy="Try again when fewer steps run, or pass --mca plm ssh.",
    )
