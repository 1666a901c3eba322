"""The frames between the head and a daemon. `rte.protocol.messages` has the messages.

A frame is a header and a payload. The payload is either bytes of a rank's stdin, stdout or stderr,
where no bytes mean the end, a piece of its trace, or a message: JSON ``[name, fields, ticket]``. A
message with a ticket is a call, and gets one answer: ``[null, result, ticket]``.
"""

from __future__ import annotations

import json
import os
import struct
from itertools import count

from rte.base.loop import Outbox
from rte.protocol.messages import BY_NAME

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any, TypeVar

    from rte.base.loop import Loop
    from rte.protocol.messages import Call, Message

    Result = TypeVar("Result")

VERSION = 2
HEADER = struct.Struct("!BBiI")  # version, kind, rank's id, length of the payload
STDIN, STDOUT, STDERR, MESSAGE, RECORDS, SAMPLES = range(6)
NO_RANK = -1
CLOSED = "its connection closed"
_LARGE, _LARGEST_READ = 1 << 16, 1 << 20

_tickets = count(1)


class Conversation:
    """The frames that one side sends and receives, whatever carries their bytes.

    With no `on_message`, messages are not decoded, and go to `on_data` like all else.
    """

    def __init__(
        self,
        write: Callable[..., object],
        on_message: Callable[[Message], object] | None,
        on_data: Callable[[int, int, bytes], object],
        on_end: Callable[[str], object],
    ) -> None:
        self.open = True
        self.log: Callable[[Message, bool], object] | None = None  # told too whether we sent it
        self._write = write
        self._on_message = on_message
        self._on_data = on_data
        self._on_end = on_end
        self._header: tuple[int, int] | None = None  # kind and rank's id, until the payload is here
        self._length = 0  # of that payload, or else of the last
        self._pieces: list[bytes] = []  # of the next header or payload
        self._missing = HEADER.size  # what they lack
        self._calls: dict[int, Callable[[Any], object]] = {}

    def send(self, message: Message) -> None:
        broadcast([self], message)

    def call(self, message: Call[Result], on_answer: Callable[[Result | None], object]) -> None:
        """If the link closes first, the answer is None."""
        call_each([(self, message, on_answer)])

    def send_data(self, kind: int, rank_id: int, payload: bytes) -> None:
        if self.open:
            self._write(HEADER.pack(VERSION, kind, rank_id, len(payload)), payload)

    def receive(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self._missing -= len(piece)
        if self._missing <= 0:
            self._split(b"".join(self._pieces))

    def close(self, reason: str) -> None:
        if not self.open:
            return
        self.open = False
        self._let_go()
        self._on_end(reason)
        while self._calls:
            self._calls.popitem()[1](None)

    def _let_go(self) -> None:
        """Stop using what carried the bytes."""

    def _split(self, data: bytes) -> None:
        start = 0
        while self.open:
            end = start + (self._length if self._header else HEADER.size)
            if end > len(data):
                self._pieces = [data[start:]] if start < len(data) else []
                self._missing = end - len(data)
                return
            if header := self._header:
                self._header = None
                self._deliver(*header, data[start:end])
            else:
                version, kind, rank_id, self._length = HEADER.unpack_from(data, start)
                self._header = kind, rank_id
                if version != VERSION:
                    self.close(
                        f"it sent {data[start : start + 60]!r}, which is not of our protocol"
                    )
            start = end

    def _deliver(self, kind: int, rank_id: int, payload: bytes) -> None:
        if kind != MESSAGE or not self._on_message:
            self._on_data(kind, rank_id, payload)
            return
        name, content, ticket = json.loads(payload)
        if name is None:
            self._calls.pop(ticket)(content)
            return
        message = BY_NAME[name](**content)
        if ticket:
            vars(message)["send_answer"] = lambda result: self.send_data(
                MESSAGE, NO_RANK, json.dumps([None, result, ticket]).encode()
            )
        if self.log:
            self.log(message, False)
        self._on_message(message)


class LinkEnd(Conversation):
    """One end of a link that has descriptors of its own."""

    def __init__(
        self,
        loop: Loop,
        read_fd: int,
        write_fd: int,
        on_message: Callable[[Message], object] | None,
        on_data: Callable[[int, int, bytes], object],
        on_end: Callable[[str], object],
    ) -> None:
        self.outbox = Outbox(loop, write_fd)
        self.quiet_ticks = 0  # the owner counts up, and anything that arrives resets it
        super().__init__(self.outbox.write, on_message, on_data, on_end)
        self._loop = loop
        self._read_fd = read_fd
        os.set_blocking(read_fd, False)
        self.listen(True)

    def pour(self, kind: int, rank_id: int, pipe: int, size: int) -> None:
        """Send bytes that wait in a pipe."""
        self.outbox.write(HEADER.pack(VERSION, kind, rank_id, size))
        self.outbox.pour(pipe, size)

    def listen(self, wanted: bool) -> None:
        if self.open:
            self._loop.on_readable(self._read_fd, self._read if wanted else None)

    def _let_go(self) -> None:
        self._loop.on_readable(self._read_fd, None)
        self.outbox.abandon()

    def _read(self) -> None:
        """Among large frames, each header and payload is read by itself, and so is never copied."""
        wanted = min(self._missing, _LARGEST_READ) if self._length >= _LARGE else _LARGE
        try:
            piece = os.read(self._read_fd, wanted)
        except BlockingIOError:
            return
        except OSError:
            piece = b""
        if piece:
            self.quiet_ticks = 0
            self.receive(piece)
        else:
            self.close(CLOSED)


def broadcast(link_ends: Iterable[Conversation], message: Message) -> None:
    """Send one message to many, all from a single copy: a fence's can be megabytes."""
    payload = encode(message)
    for link_end in link_ends:
        if link_end.log:
            link_end.log(message, True)
        link_end.send_data(MESSAGE, NO_RANK, payload)


def call_each(
    calls: Iterable[tuple[Conversation, Call[Result], Callable[[Result | None], object]]],
) -> None:
    """All get one ticket, so that equal calls are equal bytes, and so are equal answers."""
    ticket, latest, payload = next(_tickets), None, b""
    for link_end, message, on_answer in calls:
        if not link_end.open:
            on_answer(None)
            continue
        if message is not latest:
            latest, payload = message, encode(message, ticket)
        link_end._calls[ticket] = on_answer
        if link_end.log:
            link_end.log(message, True)
        link_end.send_data(MESSAGE, NO_RANK, payload)


def encode(message: Message, ticket: int = 0) -> bytes:
    return json.dumps([type(message).__name__, message.as_dict(), ticket]).encode()
