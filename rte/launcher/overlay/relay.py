"""The relay: a host's place in the tree. It carries its own daemon's frames and its children's.

It is the parent of the daemon's guardian, and no part of what that cleans up. So a daemon that dies
or ends takes no other host's link with it.
"""

from __future__ import annotations

import os
import signal
import socket
import sys
import time
from functools import partial

from rte.base import processes, sockets
from rte.base.loop import Loop
from rte.launcher.daemon.heartbeat import HeadWatch
from rte.launcher.overlay import frames, messages
from rte.launcher.overlay.children import Children
from rte.launcher.overlay.daemon_link import DaemonLink
from rte.launcher.overlay.queries import Queries
from rte.launcher.pls.link import CLOSE_SECONDS, Log
from rte.protocol.link import CLOSED, Conversation, LinkEnd
from rte.protocol.messages import Ping, Watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _socket
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any

    from rte.launcher.overlay.frames import Pieces
    from rte.launcher.overlay.starter import Starter
    from rte.launcher.pls.link import Link
    from rte.protocol.messages import Message

_MERGE_SECONDS = 0.02  # for which an answer waits for those of other hosts
_ACK_BYTES = 1024
# If the head's link closes, the head has most likely died. If not, it comes as fast as it logs in.
_PATIENCE_AFTER_HEAD = 5.0


def split(read_fd: int, write_fd: int, request: Mapping[str, Any], lock: int | None) -> None:
    """Return in a child, in which both descriptors lead to this process. `lock` is the child's."""
    ours, theirs = socket.socketpair()
    log = Log()
    if not (child := os.fork()):
        for fd in (read_fd, write_fd):
            os.dup2(theirs.fileno(), fd, inheritable=False)
        for fd in (1, 2):
            os.dup2(log.fd, fd)
        for each in (ours, theirs, log):
            each.close()
        return
    try:
        theirs.close()
        if lock is not None:
            os.close(lock)
        # They are the daemon's to hear. Our ssh ignores them too, or else a host that shuts down
        # would first report its children as lost.
        for number in (*processes.ENDINGS, *processes.WARNINGS):
            signal.signal(number, signal.SIG_IGN)
        with ours.makefile("rb", buffering=0) as unbuffered:
            last_word = unbuffered.readline()  # of the handshake
        with open(write_fd, "wb", closefd=False) as parent:
            parent.write(last_word)
        if last_word:
            loop = Loop()
            relay = Relay(loop, read_fd, write_fd, ours, log.tail, request)
            loop.run_until(relay.is_over)
            relay.close()
        else:
            os.write(2, log.tail())
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        try:
            ours.close()
            os.waitpid(child, 0)  # Slurm would kill all that outlives us
        finally:
            os._exit(0)


class Relay:
    """`printed` returns what the daemon has written outside its link."""

    def __init__(
        self,
        loop: Loop,
        read_fd: int,
        write_fd: int,
        daemon: socket.socket,
        printed: Callable[[], bytes],
        request: Mapping[str, Any],
    ) -> None:
        self.starter: Starter | None = None  # most relays have no children
        self._loop = loop
        self._printed = printed
        self._request = request
        self._begin: messages.Begin | None = None
        self._listener: _socket.socket | None = None
        self._adopter: _socket.socket | None = None  # its process lives as long as this is open
        self._leave_by: float | None = None
        self._is_expected = False  # the head has spoken to our daemon, and so can hear it
        self._stream = frames.Stream()
        self._upward, self._downward = frames.Batch(), frames.Batch()
        self._flush_is_due = self._merge_is_due = False
        self._queries = Queries(lambda *query: self._parent.send_data(frames.QUERY, *query))
        self._control = Conversation(
            lambda *pieces: self.to_head(frames.CONTROL, pieces), self._obey, print, print
        )
        timeout = request["relay"]["heartbeat_timeout"]
        self._children = Children(loop, timeout, self)
        self._children.heartbeat.promise(True)
        self._daemon = DaemonLink(loop, daemon, timeout, self)
        self._daemon.listen(False)
        self._attach(read_fd, write_fd)

    def is_over(self) -> bool:
        if self._leave_by is None:
            return False
        is_clean = self._daemon.has_ended and not self._children.links
        return is_clean or time.monotonic() >= self._leave_by

    def close(self) -> None:
        if self.starter:
            self.starter.close(min(self._leave_by or 0, time.monotonic() + 1))

    # The parent

    def _attach(self, read_fd: int, write_fd: int) -> None:
        def ended(reason: str) -> None:
            if parent is self._parent and reason:
                self._orphaned(reason)

        parent = LinkEnd(self._loop, read_fd, write_fd, self._hear_parent, self._from_above, ended)
        self._parent: LinkEnd = parent
        self._parent_fds = read_fd, write_fd
        self._watch = HeadWatch(self._loop, parent, read_fd, lambda: False)

    def _hear_parent(self, message: Message) -> None:
        match message:
            case Ping():
                message.answer(None)
            case Watch():
                self._watch.expect(message.timeout, message.by_ssh)
            case messages.Begin():
                self._begin = message
                sockets.close(self._loop, self._listener)
                if message.address:
                    self._listener = sockets.listen(self._loop, message.address, self._accept)
            case messages.Leave(patience=0):
                self._leave(0)
            case messages.Leave():
                message.answer(None)
                self._parent.close("")
                self._await_head(message.patience)
            case messages.Dismiss():
                self._leave(self._request["relay"]["patience"])

    def _orphaned(self, reason: str) -> None:
        patience = self._request["relay"]["patience"]
        if not self._begin:
            self._leave(0)
        elif self._begin.address:
            self._await_head(patience)
        else:
            self._leave(min(patience, _PATIENCE_AFTER_HEAD) if reason == CLOSED else patience)

    def _await_head(self, seconds: float) -> None:
        def give_up(lost: LinkEnd) -> None:
            if self._parent is lost:
                self._leave(0)

        self._loop.after(seconds, partial(give_up, self._parent))

    def _accept(self, caller: _socket.socket, _: int) -> None:
        self._loop.on_readable(caller.fileno(), lambda: self._take_new_parent(caller))

    def _take_new_parent(self, caller: _socket.socket) -> None:
        """The caller is `rte.launcher.overlay.adoption`, with a link from the head."""
        self._loop.on_readable(caller.fileno(), None)
        fds = sockets.receive(caller)[1]
        if len(fds) != 2 or self._leave_by is not None:
            for fd in (caller.detach(), *fds):
                os.close(fd)
            return
        self._parent.close("")
        for fd in set(self._parent_fds):
            os.close(fd)
        self._adopter = caller
        self._attach(*fds)
        self._queries.repeat()

    def _leave(self, patience: float) -> None:
        """End our daemon's ranks. The children get so long to hear from the head."""
        if self._leave_by is None:
            self._leave_by = time.monotonic() + CLOSE_SECONDS
            self._loop.after(CLOSE_SECONDS, lambda: None)
            self._daemon.listen(True)
            self._daemon.hang_up()
            self._children.leave(patience)

    # Downward

    def _from_above(self, kind: int, detail: int, payload: bytes) -> None:
        if kind == frames.REPLY:
            self._queries.take(detail, payload)
            return
        hosts, data = frames.unpack(payload)
        if self._children.links:
            self._downward.add(hosts, detail, (data,))
            self._flush_soon()
        if self._begin and self._begin.number in hosts:
            self._from_head(detail, data)

    def _from_head(self, channel: int, data: bytes) -> None:
        stream = self._stream
        if channel == frames.ACK:
            stream.take_ack(data)
        elif channel == frames.RESUME:
            position, repair = frames.POSITION.unpack(data)
            self._send_own(frames.RESUME, (stream.position(repair),))
            for each in stream.missing(position):
                self._send_own(*each)
        else:
            stream.received += len(data)
            self._is_expected |= channel == frames.DAEMON
            (self._control.receive if channel == frames.CONTROL else self._daemon.write)(data)
            if stream.received - stream.confirmed >= _ACK_BYTES:
                self._send_own(frames.ACK, (stream.confirm(stream.received),))
        self._check_window()

    def _obey(self, message: Message) -> None:
        match message:
            case messages.HangUp():
                self._is_expected = True
                self._daemon.hang_up()
            case messages.OpenPort():
                message.answer(self._get_starter().open_port(message, self._parent_fds[0]))
            case messages.StartChild():
                self._get_starter().start(message, self._add_child)

    def _get_starter(self) -> Starter:
        if not self.starter:
            from rte.launcher.overlay.starter import Starter

            self.starter = Starter(self._loop, self._request, self.ask)
        return self.starter

    def _add_child(self, link: Link, begin: messages.Begin) -> None:
        if self._leave_by is None:
            self._children.add(link, begin)
            self.grown(begin.number)

    # Upward

    def to_head(self, channel: int, pieces: Pieces) -> None:
        if self._leave_by is None:
            self._stream.keep(channel, pieces)
            self._send_own(channel, pieces)
            self._check_window()

    def from_below(self, hosts: Sequence[int], channel: int, data: bytes) -> None:
        self._send_up(hosts, channel, (data,))

    def ask(self, query: bytes, reply: Callable[[bytes], object]) -> None:
        self._queries.ask(query, reply)

    def queried(self, query: bytes, reply: Callable[[bytes], object], child: int) -> None:
        self.ask(query, reply)

    def grown(self, number: int) -> None:
        self._parent.send(messages.Below(number))

    def child_lost(self, number: int, reason: str, printed: str) -> None:
        self._control.send(messages.ChildLost(number, reason, printed))

    def daemon_ended(self, reason: str) -> None:
        self._control.send(messages.DaemonEnded(reason, self._printed().decode(errors="replace")))

    def _check_window(self) -> None:
        """A daemon waits for the head, so no relay between them needs to refuse what comes."""
        if self._begin and self._is_expected and self._leave_by is None:
            self._daemon.listen(self._stream.kept_size < self._begin.window)

    def _send_own(self, channel: int, pieces: Pieces) -> None:
        if self._begin:
            self._send_up([self._begin.number], channel, pieces)

    def _send_up(self, hosts: Sequence[int], channel: int, pieces: Pieces) -> None:
        """Only answers are ever held, so nothing overtakes the first cause of a failure."""
        batch = self._upward
        if channel == frames.DAEMON:
            batch.add_unique(hosts, pieces)
        else:
            batch.add(hosts, channel, (b"".join(pieces),))
        if channel != frames.ANSWER or batch.host_count > len(self._children.routes):
            self._flush_soon()
        elif not self._merge_is_due:
            self._merge_is_due = True
            self._loop.after(_MERGE_SECONDS, partial(self._stop_holding, batch))

    def _stop_holding(self, batch: frames.Batch) -> None:
        if self._upward is batch:
            self._flush()

    def _flush_soon(self) -> None:
        if not self._flush_is_due:
            self._flush_is_due = True
            self._loop.after(0, self._flush)

    def _flush(self) -> None:
        self._flush_is_due = False
        if self._downward.entries:
            self._children.send(self._downward)
            self._downward = frames.Batch()
        if entries := self._upward.entries:
            self._parent.outbox.write(*(piece for each in entries for piece in frames.pack(*each)))
            self._upward, self._merge_is_due = frames.Batch(), False
