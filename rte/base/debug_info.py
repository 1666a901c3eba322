"""The function, file and line at an address in a binary, from binutils' ``addr2line``."""

from __future__ import annotations

import os
import signal
import socket
import threading
from contextlib import suppress

from rte.base import elf

UNKNOWN = "", "", 0


class Reader:
    """Answers for one binary. `patience` is in seconds: a large library takes long to read."""

    def __init__(self, binary: str, patience: float) -> None:
        self._patience = patience
        self._pid = 0
        self._lock = threading.Lock()
        sections = elf.section_names(binary)
        self._names_all_functions = ".symtab" in sections  # or it gives the nearest exported one
        if sections & {".symtab", ".debug_line", ".gnu_debuglink"}:
            with suppress(OSError):  # binutils is not installed
                self._start(binary)

    def _start(self, binary: str) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(self._patience)
        theirs.setblocking(True)
        with theirs:
            stdio: list[tuple[object, ...]] = [
                *((os.POSIX_SPAWN_DUP2, theirs.fileno(), fd) for fd in (0, 1)),
                (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
            ]
            words = "addr2line", "--functions", "--demangle", "--exe", binary
            self._pid = os.posix_spawnp(words[0], words, {}, file_actions=stdio)

    def locate(self, offset: int) -> tuple[str, str, int]:
        """What cannot be told is empty, or 0."""
        with self._lock:
            if not (answer := self._ask(offset) if self._pid else ""):
                self.close()
                return UNKNOWN
        function, place = answer.splitlines()[:2]
        file, _, line = place.partition(" (discriminator")[0].rpartition(":")
        if function == "??":
            function = ""
        if line.isdigit() and int(line):
            return function, file, int(line)
        return (function, "", 0) if self._names_all_functions else UNKNOWN

    def _ask(self, offset: int) -> str:
        answer = b""
        try:
            self._socket.sendall(b"%x\n" % offset, socket.MSG_NOSIGNAL)
            while answer.count(b"\n") < 2:
                if not (piece := self._socket.recv(65536)):
                    return ""
                answer += piece
        except OSError:
            return ""
        return os.fsdecode(answer)

    def close(self) -> None:
        if pid := self._pid:
            self._pid = 0
            self._socket.close()
            with suppress(ChildProcessError):  # the program may have reaped it
                if os.waitpid(pid, os.WNOHANG) == (0, 0):
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, 0)
