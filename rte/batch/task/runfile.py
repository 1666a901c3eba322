"""The file that stands for one attempt at a task, and says what became of it.

It is locked from before the database calls the task running until its task runner has gone, and the
kernel drops a lock however its holder dies. So an unlocked file tells the whole story:

    blank             the task never began, and may be started again
    a start only      it began, and was lost
    a start, an end   that is its result

The file has its full size from the first, so a result can be written to a disk that has filled up.
A third record is not the task runner's: `rte update` writes a new time limit there.
"""

from __future__ import annotations

import fcntl
import json
import os
import sys
import time
from contextlib import suppress

from rte.base.errors import RteError
from rte.base.record import Record
from rte.batch.model import Outcome

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

VERSION = 1
_END, _LIMIT, _SIZE = 2048, 8192, 8256  # where the second and third records begin, and the end
_LONGEST_CAUSE = 300


class Story(Record):
    """What a run file holds."""

    alive: bool = False
    start: dict[str, Any] | None = None
    outcome: Outcome | None = None


class RunFile:
    def __init__(self, path: str) -> None:
        self.fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            with suppress(OSError):  # a cluster's file system may have no locks; there Slurm knows
                fcntl.flock(self.fd, fcntl.LOCK_EX)
            self._write(b"", 0, _SIZE)
        except OSError:
            self.close()
            os.unlink(path)
            raise

    def begin(self, **more: object) -> None:
        """Nothing of the task may run before this has returned."""
        here = {"host": os.uname().nodename, "pid": os.getpid(), "python": sys.executable}
        self._record({"start": {"time": time.time(), **here, **more}}, 0, _END)

    def end(self, outcome: Outcome) -> None:
        down = {host: why[:100] for host, why in list(outcome.down.items())[:8]}
        brief = outcome.replace(cause=outcome.cause[:_LONGEST_CAUSE], down=down, ended=time.time())
        self._record({"end": brief.as_dict()}, _END, _LIMIT)

    def time_limit(self) -> float | None:
        """Return what `set_time_limit` has written, if anything."""
        with suppress(ValueError):  # blank, or half written
            return float(json.loads(os.pread(self.fd, _SIZE - _LIMIT, _LIMIT))["time_limit"])
        return None

    def close(self) -> None:
        os.close(self.fd)

    def _record(self, record: dict[str, Any], start: int, end: int) -> None:
        self._write(json.dumps({"version": VERSION, **record}).encode(), start, end)
        os.fsync(self.fd)

    def _write(self, data: bytes, start: int, end: int) -> None:
        data = data.ljust(end - start - 1) + b"\n"
        while data:
            data = data[os.pwrite(self.fd, data, end - len(data)) :]


def set_time_limit(path: str, seconds: float) -> bool:
    """Return False if its task runner is of a release that would not look."""
    with open(path, "r+b", buffering=0) as file:
        if file.seek(0, os.SEEK_END) < _SIZE:
            return False
        record = json.dumps({"time_limit": seconds}).encode()
        os.pwrite(file.fileno(), record.ljust(_SIZE - _LIMIT - 1), _LIMIT)
    return True


def read(path: str) -> Story | None:
    """Return None if there is no such file."""
    try:
        with open(path, "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return parse(file).replace(alive=True)
            return parse(file)
    except FileNotFoundError:
        return None


def parse(lines: Iterable[bytes]) -> Story:
    found: dict[str, Any] = {}
    for line in lines:
        with suppress(ValueError):  # blank, or half written
            found |= json.loads(line)
    if found.get("version", VERSION) > VERSION:
        raise RteError("a job's result was written by a later release of rte.", "Upgrade rte.")
    known = {name: value for name, value in found.get("end", {}).items() if name in Outcome._names}
    return Story(False, found.get("start"), Outcome(**known) if known else None)
