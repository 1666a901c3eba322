"""Whether a queue has a manager, and how one is started or roused.

The manager holds the lock on ``manager.lock`` and reads the pipe ``bell``. Whoever starts one takes
the lock first and hands it over, so fifty submitters start one manager. No news is missed: a
manager reads the database after it has opened the pipe, and again after it has let go of the lock.
"""

from __future__ import annotations

import fcntl
import os
import re
import sys
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

# The manager outlives the job whose submitter started it, so it gets none of that job's secrets.
_KEPT = r"""
    PATH | HOME | USER | LOGNAME | LANG | LC_\w+ | TMPDIR | XDG_\w+ | LD_LIBRARY_PATH | PYTHON[A-Z]+
  | SSH_AUTH_SOCK | KRB5CCNAME | (OMPI|PRTE)_MCA_(plm|orte_rsh|heartbeat)\w*
"""
_NOTE_BYTES = 1024


def helper(*words: str, python: str = sys.executable) -> list[str]:
    """Return the command for a step of `rte.batch.__main__`."""
    return [python, "-P", "-m", "rte.batch", *words]


def claim(queue: str) -> int | None:
    """Return the locked descriptor, or None if there is a manager."""
    fd = os.open(f"{queue}/manager.lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        return None
    return fd


def wake(queue: str) -> None:
    if not revive(queue):
        with suppress(OSError):  # it is starting or leaving, or has enough to read already
            wakeup = os.open(f"{queue}/bell", os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(wakeup, b"!")
            finally:
                os.close(wakeup)


def revive(queue: str) -> bool:
    """Start a manager if there is none, and return whether that was so.

    A job's own processes leave this to its task runner, since all they start ends with the job.
    """
    with suppress(OSError):  # a job that has been accepted must not be reported as refused
        if os.environ.get("RTE_QUEUE") != queue and (lock := claim(queue)) is not None:
            try:
                detach(queue, lock, lasting(os.environ), "manage", queue)
            finally:
                os.close(lock)
            return True
    return False


def note(lock: int, trouble: str) -> None:
    """Say what keeps the manager from its work, in blocks that a full disk cannot take back."""
    with suppress(OSError):
        os.pwrite(lock, os.fsencode(trouble)[:_NOTE_BYTES].ljust(_NOTE_BYTES), 0)


def trouble(queue: str) -> str:
    with suppress(OSError), open(f"{queue}/manager.lock", errors="replace") as file:
        return file.read().strip()
    return ""


def lasting(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that a process may keep which serves many jobs."""
    kept = re.compile(_KEPT, re.VERBOSE).fullmatch
    return {name: value for name, value in env.items() if kept(name)}


def detach(queue: str, fd: int, env: Mapping[str, str], *step: str) -> None:
    """Start a step that outlives this process. It gets `fd`, whose number is its last word."""
    import subprocess

    with open(f"{queue}/manager.log", "ab") as log:
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", *helper(*step, str(fd))],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[fd],
            cwd="/",
            env=env,
            start_new_session=True,
        )
