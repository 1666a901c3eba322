"""A cgroup of version 2 that holds a task to its memory, where this user may make one."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

_MOUNT = Path("/sys/fs/cgroup")
_PREFIX = "rte-task-"


class Cgroup:
    def __init__(self, path: Path) -> None:
        self._path = path

    @classmethod
    def create(cls, limit: int) -> Cgroup | None:
        if (parent := _parent()) is None:
            return None
        for left in parent.glob(f"{_PREFIX}*"):  # by a supervisor that was killed
            if not os.path.exists(f"/proc/{left.name.removeprefix(_PREFIX)}"):
                cls(left).remove()
        made = cls(parent / f"{_PREFIX}{os.getpid()}")
        try:
            made._path.mkdir()
            (made._path / "memory.max").write_text(str(limit))
            (made._path / "memory.oom.group").write_text("1")
            if (swap := made._path / "memory.swap.max").exists():
                swap.write_text("0")
        except OSError:
            made.remove()
            return None
        return made

    def join(self) -> None:
        """For a child, before it runs the command. If that fails, it is still watched."""
        with suppress(OSError):
            (self._path / "cgroup.procs").write_text("0")

    def has_overflowed(self) -> bool:
        """A kill alone may have been for the whole host's lack of memory."""
        events = dict(map(str.split, (self._path / "memory.events").read_text().splitlines()))
        return events["oom"] != "0" and events["oom_kill"] != "0"

    def remove(self) -> None:
        with suppress(OSError):
            self._path.rmdir()


def _parent() -> Path | None:
    """Only the root may have both processes and limited children. Elsewhere a task goes beside us.

    That must be in a tree which was delegated to the user, and must escape no limit of ours.
    """
    with suppress(OSError):
        own = _MOUNT / Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
        if _gives_memory(own):
            return own
        is_delegated = own.parent.stat().st_uid == os.geteuid() != 0
        limits = (each for name in ("memory.max", "cpu.max") for each in own.glob(name))
        is_free = all(each.read_text().startswith("max") for each in limits)
        if is_delegated and is_free and _gives_memory(own.parent):
            return own.parent
    return None


def _gives_memory(group: Path) -> bool:
    return "memory" in (group / "cgroup.subtree_control").read_text().split()
