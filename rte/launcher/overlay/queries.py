"""What a relay asks its parent for: ranks' addresses, and files to ship.

It asks once for each thing and keeps the reply, so the head serves only its own children.
"""

from __future__ import annotations

import os
from contextlib import suppress
from itertools import count

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Reply = Callable[[bytes], object]

_LARGE = 1 << 16  # such a reply is a piece of a bundle, and is kept on disk
_MOST_IN_MEMORY = 64 << 20


class Queries:
    """`send` takes a ticket and a query."""

    def __init__(self, send: Callable[[int, bytes], object]) -> None:
        self._send = send
        self._tickets = count(1)
        self._asked: dict[int, bytes] = {}
        self._waiting: dict[bytes, list[Reply]] = {}
        self._in_memory: dict[bytes, bytes] = {}
        self._memory_size = 0
        self._on_disk: dict[bytes, tuple[int, int]] = {}  # size and offset
        self._file: int | None = None

    def ask(self, query: bytes, reply: Reply) -> None:
        if query in self._in_memory:
            reply(self._in_memory[query])
        elif self._file is not None and query in self._on_disk:
            reply(os.pread(self._file, *self._on_disk[query]))
        elif query in self._waiting:
            self._waiting[query].append(reply)
        else:
            self._waiting[query] = [reply]
            self._asked[ticket := next(self._tickets)] = query
            self._send(ticket, query)

    def take(self, ticket: int, data: bytes) -> None:
        query = self._asked.pop(ticket)
        if len(data) >= _LARGE:
            with suppress(OSError):  # whoever comes too late for it is started by the head
                self._write(query, data)
        elif data:
            if self._memory_size > _MOST_IN_MEMORY:
                self._in_memory, self._memory_size = {}, 0
            self._in_memory[query] = data
            self._memory_size += len(data)
        for reply in self._waiting.pop(query):
            reply(data)

    def repeat(self) -> None:
        """Ask a new parent for what the old one never answered."""
        for ticket, query in self._asked.items():
            self._send(ticket, query)

    def _write(self, query: bytes, data: bytes) -> None:
        if self._file is None:
            import tempfile

            from rte.launcher.pls import bootstrap

            directory = bootstrap.private_directory(bootstrap.CACHE_FORMAT)
            with tempfile.TemporaryFile(dir=directory) as file:
                self._file = os.dup(file.fileno())
        offset = os.fstat(self._file).st_size
        if os.pwrite(self._file, data, offset) == len(data):
            self._on_disk[query] = len(data), offset
