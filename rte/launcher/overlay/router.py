"""The head's root of the tree: it sends to hosts by number, and mends the tree when one is lost.

It has a thread and a loop of its own. So the tree lives through whatever the head's main thread
does: mapping a large job, asking for a passphrase, or fetching results. Methods run on that thread
unless they say otherwise.
"""

from __future__ import annotations

import socket
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Protocol

from rte.base.loop import Loop, Mailbox
from rte.launcher.overlay import frames, messages
from rte.launcher.overlay.children import Children
from rte.launcher.overlay.member import BareStream, Member
from rte.launcher.overlay.supplies import Supplies, Values
from rte.launcher.pls.fanout import background
from rte.launcher.pls.remote import allow_files
from rte.launcher.pls.shipping import Cargo
from rte.protocol.link import CLOSED, Conversation
from rte.protocol.messages import Message


class Listener(Protocol):
    """The head's main loop. All but `post` are called there."""

    def post(self, callback: Callable[[], object]) -> None: ...
    def take(self, hosts: Sequence[int], data: bytes) -> None: ...
    def lose(self, number: int, reason: str) -> None: ...


class Router:
    def __init__(
        self, cargo: Cargo, values: Values, heartbeat_timeout: float, listener: Listener
    ) -> None:
        self.loop = Loop()
        self.post = Mailbox(self.loop).post
        self.members: dict[int, Member] = {}  # but for those that are lost
        self.children = Children(self.loop, heartbeat_timeout, self)
        self.on_orphans: Callable[[list[Member]], object] = lambda _: None
        self.on_link_closed: Callable[[Member], object] = lambda _: None  # to a parent relay
        self.on_crash: Callable[[Exception], object] = lambda _: None
        self.dismissals = 0  # hosts that we are logging in to, only to end their ranks
        self.leave_by: float | None = None
        self._listener = listener
        self._supplies = Supplies(cargo, values, self.post)
        self._downward = frames.Batch()
        self._repairs = count(1)
        self._open_streams = 0
        self._thread = background(self._run)

    def _run(self) -> None:
        try:
            self.loop.run_until(self._is_over)
        except Exception as error:  # as if it had happened on the main loop
            self._listener.post(partial(_raise, error))
            self.on_crash(error)

    def _is_over(self) -> bool:
        if self.leave_by is None:
            return False
        return not (self.children.links or self.dismissals) or time.monotonic() >= self.leave_by

    # For other threads

    def hang_up(self, number: int) -> None:
        self.post(partial(self._hang_up, number))

    def open_stream(self, number: int) -> int:
        self._open_streams += 1
        if self._open_streams.bit_count() == 1:
            allow_files(self._open_streams)
        ours, theirs = socket.socketpair()
        self.post(partial(self._serve_stream, number, ours))
        return theirs.detach()

    def close(self, deadline: float) -> None:
        """Return when nothing of the job is left on the hosts, or at the deadline."""

        def leave() -> None:
            self.leave_by = max(deadline, time.monotonic() + 1)
            self.loop.after(self.leave_by - time.monotonic(), lambda: None)
            self.children.leave(0)

        self.post(leave)
        self._thread.join()
        self.loop.close()

    # Downward

    def admit(self, member: Member) -> None:
        self.members[member.number] = member
        if member.parent:
            member.parent.children.add(member)
            self.children.routes[member.number] = self.children.routes[member.parent.number]
        member.control = Conversation(
            lambda *pieces: self.send([member.number], frames.CONTROL, pieces),
            partial(self._hear_relay, member),
            print,
            lambda _: None,
        )

    def send(self, hosts: Sequence[int], channel: int, pieces: frames.Pieces) -> None:
        reachable = []
        for member in filter(None, map(self.members.get, hosts)):
            member.stream.keep(channel, pieces)
            if not member.repair:
                reachable.append(member.number)
        self._emit(reachable, channel, pieces)

    def _emit(self, hosts: Sequence[int], channel: int, pieces: frames.Pieces) -> None:
        if not self._downward.entries:
            self.loop.after(0, self._flush)
        self._downward.add(hosts, channel, pieces)

    def _flush(self) -> None:
        batch, self._downward = self._downward, frames.Batch()
        self.children.send(batch)

    def _hang_up(self, number: int) -> None:
        if (member := self.members.get(number)) and not member.has_hung_up:
            member.has_hung_up = True
            member.control.send(messages.HangUp())

    def _serve_stream(self, number: int, stream: socket.socket) -> None:
        if not (member := self.members.get(number)) or member.link.ended.is_set():
            stream.close()
            return
        member.bare = BareStream(
            self.loop, stream, lambda data: self.send([number], frames.DAEMON, (data,))
        )
        self._acknowledge(member, member.stream.received)  # the main loop no longer runs

    # Upward

    def from_below(self, hosts: Sequence[int], channel: int, data: bytes) -> None:
        for_main, due = [], []
        for member in filter(None, map(self.members.get, hosts)):
            stream = member.stream
            if channel == frames.RESUME:
                self._resume(member, *frames.POSITION.unpack(data))
            elif member.repair:  # it was sent before the host knew, and will come again
                continue
            elif channel == frames.ACK:
                stream.take_ack(data)
            else:
                stream.received += len(data)
                if channel == frames.CONTROL:
                    member.control.receive(data)
                elif member.bare:
                    member.bare.outbox.write(data)
                else:
                    for_main.append(member.number)
                if stream.received - member.ack_due >= member.window // 2:
                    due.append(member)
        if for_main:
            self._listener.post(partial(self._listener.take, for_main, data))
        for member in due:
            self._acknowledge_when_read(member)

    def queried(self, query: bytes, reply: Callable[[bytes], object], child: int) -> None:
        self._supplies.serve(query, reply, child)

    def grown(self, number: int) -> None:
        return

    def _acknowledge_when_read(self, member: Member) -> None:
        member.ack_due = member.stream.received
        acknowledge = partial(self._acknowledge, member, member.ack_due)
        if member.bare:
            member.bare.outbox.when_empty(acknowledge)
        else:
            self._listener.post(partial(self.post, acknowledge))

    def _acknowledge(self, member: Member, position: int) -> None:
        if not member.repair and (ack := member.stream.confirm(position)):
            self._emit([member.number], frames.ACK, (ack,))

    def _hear_relay(self, member: Member, message: Message) -> None:
        match message:
            case messages.DaemonEnded():
                self._end_link(member, message.reason, message.printed)
            case messages.ChildLost():
                self.child_lost(message.number, message.reason, message.printed)

    def _end_link(self, member: Member, reason: str, printed: str) -> None:
        if not member.link.ended.is_set():
            member.link.carrier.last_words = printed.encode()
            member.link.ended.set()
            if member.bare:
                member.bare.end()
            self._listener.post(partial(self._listener.lose, member.number, reason))

    # Repairs

    def child_lost(self, number: int, reason: str, printed: str) -> None:
        """Only this host is lost. Those below it wait, with all that either side has to send."""
        if not (lost := self.members.pop(number, None)):
            return
        if lost.cut_off_by:
            reason = f"it was cut off with {lost.cut_off_by}, and could not be reached again"
        self._flush()  # what was to go the old way must not go the new one
        repair = next(self._repairs)
        for member in lost.descendants():
            member.repair = repair
        if lost.parent:
            lost.parent.children.remove(lost)
            if reason == CLOSED and not lost.link.ended.is_set():
                self.on_link_closed(lost)
        orphans = list(lost.children)
        for orphan in orphans:
            orphan.parent, orphan.cut_off_by = None, lost.link.node.name
        self._end_link(lost, reason, printed)
        lost.control.close(reason)
        if orphans:
            self.on_orphans(orphans)

    def begin_resuming(self, orphan: Member) -> None:
        """It has a link again."""
        for member in (orphan, *orphan.descendants()):
            if member.repair:
                self._emit([member.number], frames.RESUME, (member.stream.position(member.repair),))

    def _resume(self, member: Member, position: int, repair: int) -> None:
        if repair == member.repair:
            member.repair, member.cut_off_by = 0, ""
            for channel, pieces in member.stream.missing(position):
                self._emit([member.number], channel, pieces)


def _raise(error: Exception) -> None:
    raise error
