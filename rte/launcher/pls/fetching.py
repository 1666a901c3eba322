"""Fetch what a job wrote on one host. `jobdir` is the far side, and describes what the two say."""

from __future__ import annotations

import json
import socket
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from rte.launcher.pls import jobdir
from rte.launcher.pls.link import Link
from rte.launcher.pls.results import Change, Damaged, Results

LINE_LIMIT = 1 << 20


class Source:
    """One host's directory, at the end of a link whose daemon is done."""

    def __init__(self, link: Link, timeout: float) -> None:
        self.host = link.node.name
        self.changes: dict[str, Change] = {}
        self.earlier = ""  # a directory with the results of another job
        self.wanted: list[tuple[Change, bool]] = []  # and whether another host has other content
        self.refused: dict[str, str] = {}  # by name, the reason; this is by rule, and no failure
        self.failed: dict[str, str] = {}
        self.downloaded = False
        self.trouble = ""  # why the talk broke off
        self._root = link.workdir or ""
        self._stream = socket.socket(fileno=link.open_stream())
        self._stream.settimeout(timeout)
        self._reader = self._stream.makefile("rb", jobdir.CHUNK)

    def read_changes(self) -> None:
        hello = jobdir.greeting(self._root)
        self._stream.sendall(b"\n" + hello)
        while self._line() != hello:
            continue
        while (fields := self._listen()) is not None:
            if list(map(type, fields)) != [str, int, int, int, str]:
                raise ValueError
            self.changes[fields[0]] = Change(*fields)
        self.earlier = str(self._listen())

    def download(self, results: Results) -> None:
        wanted = [pair for pair in self.wanted if pair[1] or not results.has(pair[0])]
        wanted.sort(key=lambda pair: pair[0].size)  # time may be short
        self._say([change.name for change, _ in wanted if stat.S_ISREG(change.mode)])
        for change, disputed in wanted:
            pieces = self._pieces(change.size) if stat.S_ISREG(change.mode) else iter(())
            try:
                results.put(change, self.host, disputed, pieces)
            except Damaged:
                self.failed[change.name] = "it changed, or could not be read, on the way"
            except OSError as error:
                self.failed[change.name] = error.strerror or str(error)
            for _ in pieces:  # what could not be written
                continue
        self.downloaded = True

    def release(self) -> None:
        """Let the host remove what is safely here."""
        left = self.refused | self.failed
        self._say([name for name in self.changes if name not in left])
        self._listen()

    def discard(self) -> None:
        """Let the host remove what it was sent, and fetch nothing."""
        self._say([])
        self._say([])
        self._listen()

    def break_off(self) -> None:
        self.trouble = self.trouble or "mpirun was interrupted"
        with suppress(OSError):
            self._stream.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._reader.close()
        self._stream.close()

    def _pieces(self, size: int) -> Iterator[bytes]:
        """It raises no OSError, which would pass for one of the file that is being written."""
        try:
            while length := self._listen():
                if not 0 < length <= jobdir.CHUNK:
                    raise ValueError
                if len(piece := self._reader.read(length)) < length:
                    raise EOFError
                if size > 0:
                    yield piece
                size -= length
        except OSError as error:
            raise EOFError(error) from None

    def _say(self, value: object) -> None:
        self._stream.sendall(json.dumps(value).encode() + b"\n")

    def _line(self) -> bytes:
        if not (line := self._reader.readline(LINE_LIMIT)):
            raise EOFError
        return line

    def _listen(self) -> Any:
        while (line := self._line()) == b"\n":
            continue
        return json.loads(line)
