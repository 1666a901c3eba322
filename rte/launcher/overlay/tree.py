"""The tree, as the head's main thread uses it: each daemon has a conversation, as if on a link."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from rte.base.loop import Loop, Mailbox
from rte.base.model import JobSpec, Node
from rte.launcher.overlay import frames
from rte.launcher.overlay.growth import Growth
from rte.launcher.overlay.member import RoutedLink
from rte.launcher.overlay.router import Router
from rte.launcher.overlay.supplies import Values
from rte.launcher.pls import Launcher
from rte.launcher.pls.failure import HostFailure
from rte.launcher.pls.link import Link
from rte.protocol.link import Conversation
from rte.protocol.messages import Message


class Tree:
    """`values` answers relays' queries for ranks' addresses, and is called on another thread."""

    def __init__(
        self,
        spec: JobSpec,
        launcher: Launcher,
        loop: Loop,
        values: Values,
        log: Callable[[str], object],
    ) -> None:
        self._loop = loop
        self._mailbox = Mailbox(loop)
        self._conversations: dict[int, Conversation] = {}
        self._lost_early: dict[int, str] = {}  # before `attach`, and why
        self._batch = frames.Batch()
        timeout = spec.params.number("heartbeat_timeout")
        self._router = Router(launcher.cargo(), values, timeout, self)
        self._growth = Growth(
            spec, launcher, self._router, lambda text: self.post(lambda: log(text))
        )
        launcher.on_close(self._close)

    def start(self, nodes: Sequence[Node], room: int) -> dict[str, Link | HostFailure]:
        """Any one thread at a time may call this."""
        return self._growth.start(nodes, room)

    def attach(
        self,
        link: Link,
        on_message: Callable[[Message], object],
        on_data: Callable[[int, int, bytes], object],
        on_end: Callable[[str], object],
    ) -> Conversation:
        assert isinstance(link, RoutedLink)
        write = partial(self._write, [link.number])
        self._conversations[link.number] = made = Conversation(write, on_message, on_data, on_end)
        if reason := self._lost_early.pop(link.number, None):
            self._loop.after(0, partial(made.close, reason))
        return made

    def promise(self, pings: bool) -> None:
        """Relays that have been promised the head's pings end the job when those stop."""
        self._router.post(partial(self._router.children.heartbeat.promise, pings))

    def post(self, callback: Callable[[], object]) -> None:
        self._mailbox.post(callback)

    def take(self, hosts: Sequence[int], data: bytes) -> None:
        for number in hosts:
            if (conversation := self._conversations.get(number)) and conversation.open:
                conversation.receive(data)

    def lose(self, number: int, reason: str) -> None:
        if conversation := self._conversations.get(number):
            conversation.close(reason)
        else:
            self._lost_early[number] = reason

    def _write(self, hosts: Sequence[int], *pieces: bytes) -> None:
        if not self._batch.entries:
            self._loop.after(0, self._flush)
        self._batch.add(hosts, frames.DAEMON, pieces)

    def _flush(self) -> None:
        def send() -> None:
            for hosts, channel, pieces in batch.entries:
                self._router.send(hosts, channel, tuple(pieces))

        batch, self._batch = self._batch, frames.Batch()
        self._router.post(send)

    def _close(self, deadline: float) -> None:
        self._router.close(deadline)
        self._growth.close(deadline)
