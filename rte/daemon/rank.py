"""What a daemon knows of one rank."""

from __future__ import annotations

import os
import time

from rte.daemon import processes
from rte.registry import page

CRASH_MARK = "Fatal Python error"
_LONGEST_DUMP = 1 << 20


class Dumps:
    """The connection on which faulthandler, in one Python process, writes stacks."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.open = True
        self.text = ""

    def read(self) -> None:
        while self.open:
            try:
                piece = os.read(self.fd, 1 << 16)
            except BlockingIOError:
                return
            except OSError:
                piece = b""
            self.open = bool(piece)
            self.text = (self.text + piece.decode(errors="replace"))[-_LONGEST_DUMP:]


class Rank:
    """`pid` is the process that we started. Behind a wrapper, `holder` is a descendant of it."""

    def __init__(self, rank_id: int, number: int, app: int) -> None:
        self.id = rank_id  # unique among all worlds of the job
        self.number = number
        self.app = app
        self.pid = 0  # also its process group
        self.refused = False  # its host could not run the program
        self.exited = False
        self.holder = 0  # the process that called Init
        self.finalized = False
        self.raised = False
        self.page: int | None = None
        self.files: dict[str, str] = {}  # the identities of its stdout and stderr
        self.dumps: dict[int, Dumps] = {}  # by pid, oldest first
        self._moments = {"launch": time.monotonic()}

    def mark(self, moment: str) -> None:
        """Note when something happened for the first time."""
        if moment not in self._moments:
            self._moments[moment] = time.monotonic()

    def moments(self) -> dict[str, float]:
        return {name: when - self._moments["launch"] for name, when in self._moments.items()}

    def waiting(self) -> page.Waiting | None:
        return None if self.page is None or self.exited else page.read(self.page)

    def python(self) -> int | None:
        """Return the process whose stack stands for the rank, if there is one."""
        candidates = (self.holder, self.pid, *self.dumps)
        return next((pid for pid in candidates if pid in self.dumps and self.dumps[pid].open), None)

    def crash(self) -> str:
        """Return the stack of the thread that a fatal signal hit, or of all if it has none."""
        for dumps in self.dumps.values():
            dumps.read()
            if CRASH_MARK in dumps.text:
                text = dumps.text[dumps.text.index(CRASH_MARK) :].partition("\nExtension mod")[0]
                title, *threads = text.split("\n\n")
                hit = [thread for thread in threads if thread.startswith("Current thread")]
                return "\n\n".join([title, *(hit or threads)])
        return ""

    def forward(self, number: int) -> None:
        """Deliver a user's signal, sparing a wrapper or workers when the program handles it."""
        known = {self.pid, self.python() or self.pid, self.holder or self.pid}
        handlers = [pid for pid in known if processes.catches(pid, number)]
        for pid in handlers:
            processes.signal_process(pid, number)
        if not handlers:
            processes.signal_group(self.pid, number)
