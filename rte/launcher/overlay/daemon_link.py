"""A relay's link to the daemon of its own host."""

from __future__ import annotations

import json
import socket
from contextlib import suppress

from rte.base import sockets
from rte.base.loop import Outbox
from rte.launcher.daemon.heartbeat import Silence, tick_seconds
from rte.launcher.overlay import frames
from rte.protocol import messages
from rte.protocol.link import CLOSED, HEADER, MESSAGE, NO_RANK, VERSION, LinkEnd, encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Protocol

    from rte.base.loop import Loop
    from rte.launcher.overlay.frames import Pieces

    class Owner(Protocol):
        def to_head(self, channel: int, pieces: Pieces) -> None: ...
        def ask(self, query: bytes, reply: Callable[[bytes], object]) -> None: ...
        def daemon_ended(self, reason: str) -> None: ...


_OUR_TICKET = -1  # the head's are positive
_PING, _PONG = encode(messages.Ping(), _OUR_TICKET), json.dumps([None, None, _OUR_TICKET]).encode()
_DONE = encode(messages.Done())
_ANSWERS = (b"[null,", b'["EnterFence",')  # all hosts send these at about the same time
_LOOK_UP = b'["LookUp",'
_PIECE = 1 << 18


class DaemonLink:
    """It decodes next to nothing. After `Done` it passes bare bytes, for results to be fetched."""

    def __init__(self, loop: Loop, stream: socket.socket, timeout: float, owner: Owner) -> None:
        self.has_ended = False
        self._loop = loop
        self._stream = stream
        self._owner = owner
        self._is_listening = True
        fd = stream.fileno()
        self._frames = LinkEnd(loop, fd, fd, None, self._take, self._frames_ended)
        self._outbox = self._frames.outbox
        if timeout:
            silence = Silence(timeout, 2, lambda: None, is_open=False)
            self._frames.send(messages.Watch(timeout, by_ssh=False))
            loop.every(tick_seconds(timeout), lambda: self._beat(silence, tick_seconds(timeout)))

    def write(self, data: bytes) -> None:
        self._outbox.write(data)

    def listen(self, wanted: bool) -> None:
        if wanted != self._is_listening and not self.has_ended:
            self._is_listening = wanted
            if self._frames.open:
                self._frames.listen(wanted)
            else:
                self._loop.on_readable(self._stream.fileno(), self._read_bare if wanted else None)

    def hang_up(self) -> None:
        with suppress(OSError):
            self._stream.shutdown(socket.SHUT_WR)

    def _take(self, kind: int, rank_id: int, payload: bytes) -> None:
        is_message = kind == MESSAGE
        if is_message and payload.startswith(_LOOK_UP):
            self._look_up(payload)
        elif not (is_message and payload == _PONG):
            channel = (
                frames.ANSWER if is_message and payload.startswith(_ANSWERS) else frames.DAEMON
            )
            self._owner.to_head(
                channel, (HEADER.pack(VERSION, kind, rank_id, len(payload)), payload)
            )
            if is_message and payload == _DONE:
                self._frames.close("")

    def _look_up(self, payload: bytes) -> None:
        _, fields, ticket = json.loads(payload)

        def answer(values: bytes) -> None:
            self._frames.send_data(
                MESSAGE, NO_RANK, b"[null, %s, %d]" % (values or b"null", ticket)
            )

        self._owner.ask(json.dumps(["values", fields]).encode(), answer)

    def _beat(self, silence: Silence, tick: float) -> None:
        link_end = self._frames
        if link_end.open:
            link_end.send_data(MESSAGE, NO_RANK, _PING)
            link_end.quiet_ticks += self._is_listening
            if silence.is_too_long(link_end.quiet_ticks):
                silent = f"it has been silent for {link_end.quiet_ticks * tick:g} s"
                link_end.close(f"{silent}, though its host answers")

    def _frames_ended(self, reason: str) -> None:
        if reason:
            self._end(reason)
        else:
            self._outbox = Outbox(self._loop, self._stream.fileno())
            if self._is_listening:
                self._loop.on_readable(self._stream.fileno(), self._read_bare)

    def _read_bare(self) -> None:
        if (data := sockets.read_available(self._stream, _PIECE)) is None:
            return
        if data:
            self._owner.to_head(frames.DAEMON, (data,))
        else:
            self._end(CLOSED)

    def _end(self, reason: str) -> None:
        self.has_ended = True
        self._loop.on_readable(self._stream.fileno(), None)
        self.hang_up()
        self._owner.daemon_ended(reason)
