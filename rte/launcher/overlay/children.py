"""The links from the head, or from a relay, to its children, and which hosts lie behind each."""

from __future__ import annotations

from functools import partial

from rte.launcher.overlay import frames, messages
from rte.launcher.pls.heartbeat import Heartbeat
from rte.protocol.link import LinkEnd

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from typing import Protocol

    from rte.base.loop import Loop
    from rte.launcher.overlay.frames import Batch
    from rte.launcher.pls.link import Link
    from rte.protocol.messages import Message

    class Parent(Protocol):
        def from_below(self, hosts: Sequence[int], channel: int, data: bytes) -> None: ...
        def queried(self, query: bytes, reply: Callable[[bytes], object], child: int) -> None: ...
        def grown(self, number: int) -> None: ...
        def child_lost(self, number: int, reason: str, printed: str) -> None: ...


class Children:
    def __init__(self, loop: Loop, heartbeat_timeout: float, parent: Parent) -> None:
        self.heartbeat = Heartbeat(loop, heartbeat_timeout)
        self.links: dict[int, LinkEnd] = {}  # those that are open
        self.routes: dict[int, LinkEnd] = {}  # to every host below
        self._loop = loop
        self._parent = parent
        self._is_leaving = False

    def add(self, link: Link, begin: messages.Begin, below: Iterable[int] = ()) -> None:
        number = begin.number
        link_end = self.links[number] = LinkEnd(
            self._loop,
            link.read_fd,
            link.write_fd,
            partial(self._take_message, number),
            partial(self._take_frame, number),
            partial(self._ended, number, link),
        )
        self.routes.update(dict.fromkeys((number, *below), link_end))
        link_end.send(begin)
        if not link.node.local:
            self.heartbeat.add(link, link_end)

    def send(self, batch: Batch) -> None:
        """Each link gets one copy of a frame, however many hosts behind it are to have that."""
        writes: dict[LinkEnd, list[bytes]] = {}
        for hosts, channel, pieces in batch.entries:
            shares: dict[LinkEnd, list[int]] = {}
            for host in hosts:
                if link_end := self.routes.get(host):
                    shares.setdefault(link_end, []).append(host)
            for link_end, share in shares.items():
                writes.setdefault(link_end, []).extend(frames.pack(share, channel, pieces))
        for link_end, pieces in writes.items():
            link_end.outbox.write(*pieces)

    def leave(self, patience: float) -> None:
        """With no `patience`, a child's link closes once nothing of the job is left behind it."""

        def heard(link_end: LinkEnd, _: object) -> None:
            if patience:
                link_end.close("")

        self._is_leaving = True
        for link_end in list(self.links.values()):
            link_end.call(messages.Leave(patience), partial(heard, link_end))

    def _take_message(self, child: int, message: Message) -> None:
        if isinstance(message, messages.Below):
            self.routes[message.number] = self.links[child]
            self._parent.grown(message.number)

    def _take_frame(self, child: int, kind: int, detail: int, payload: bytes) -> None:
        if kind == frames.QUERY:
            reply = partial(self.links[child].send_data, frames.REPLY, detail)
            self._parent.queried(payload, reply, child)
        else:
            hosts, data = frames.unpack(payload)
            self._parent.from_below(hosts, detail, data)

    def _ended(self, child: int, link: Link, reason: str) -> None:
        gone = self.links.pop(child)
        if not self._is_leaving:  # else whoever has started it closes it, and waits
            self.routes = {host: way for host, way in self.routes.items() if way is not gone}
            printed = link.carrier.printed().decode(errors="replace")
            self._loop.after(0, lambda: link.close(0))
            self._parent.child_lost(child, reason, printed)
