"""A host of the tree, as the head knows it."""

from __future__ import annotations

import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

from rte.base import sockets
from rte.base.loop import Loop, Outbox
from rte.base.model import Node
from rte.launcher.overlay import frames
from rte.launcher.pls.link import CLOSE_SECONDS, Carrier, Link
from rte.protocol.link import Conversation

_NO_STREAM = socket.socket(socket.AF_UNIX)
_NO_STREAM.close()


class Router(Protocol):
    """What other threads may ask of the tree."""

    def hang_up(self, number: int) -> None: ...
    def open_stream(self, number: int) -> int: ...


class Relayed(Carrier):
    is_child = False

    def __init__(self) -> None:
        self.last_words = b""

    def printed(self) -> bytes:
        return self.last_words

    def release(self, deadline: float) -> None:
        return


class RoutedLink(Link):
    """The way to a daemon through the tree. It has no descriptor."""

    is_routed = True
    carrier: Relayed

    def __init__(self, node: Node, number: int, router: Router, facts: Mapping[str, Any]) -> None:
        super().__init__(node, _NO_STREAM, Relayed())
        vars(self).update(facts, package_path=tuple(facts["package_path"]))
        self.number = number
        self.ended = threading.Event()
        self._router = router

    def open_stream(self) -> int:
        return self._router.open_stream(self.number)

    def hang_up(self) -> None:
        if not self.ended.is_set():
            self._router.hang_up(self.number)

    def close(self, timeout: float = CLOSE_SECONDS) -> None:
        if not self._closed:
            self._closed = True
            self.hang_up()
            self.ended.wait(timeout)


class BareStream:
    """The tree's end of a socket, by which results are fetched once the daemon is done."""

    def __init__(
        self, loop: Loop, stream: socket.socket, on_data: Callable[[bytes], object]
    ) -> None:
        self.outbox = Outbox(loop, stream.fileno())
        self._loop = loop
        self._stream = stream
        self._on_data = on_data
        loop.on_readable(stream.fileno(), self._read)

    def end(self) -> None:
        self.outbox.when_empty(self.close)

    def close(self) -> None:
        if self._stream.fileno() >= 0:
            self._loop.on_writable(self._stream.fileno(), None)
            self.outbox.open = False
            sockets.close(self._loop, self._stream)

    def _read(self) -> None:
        if data := sockets.receive(self._stream)[0]:
            self._on_data(data)
        else:
            self.close()


class Member:
    """Only the tree's thread touches it. With no `parent`, it is a child of the head."""

    control: Conversation  # with its relay

    def __init__(self, link: RoutedLink, parent: Member | None, window: int) -> None:
        self.link = link
        self.number = link.number
        self.parent = parent
        self.window = window
        self.children: set[Member] = set()
        self.starting = 0  # further children
        self.stream = frames.Stream()
        self.repair = 0  # while a relay above it is being replaced: which repair it waits for
        self.cut_off_by = ""  # the name of that relay's host, if it was the parent
        self.ack_due = 0  # the position of the last ACK that was set on its way
        self.has_hung_up = False
        self.bare: BareStream | None = None

    @property
    def depth(self) -> int:
        return 1 + (self.parent.depth if self.parent else 0)

    def descendants(self) -> Iterator[Member]:
        pending = list(self.children)
        while pending:
            yield (member := pending.pop())
            pending += member.children
