"""Where PLS hands over. The process splits into a guardian and its child, the daemon.

Both adopt orphans, and whichever outlives the other kills all its descendants. Both hold the link
open, so when the head sees it end, the host is clean.
"""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress

from rte.daemon import processes
from rte.daemon.service import Daemon

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def main(read_fd: int, write_fd: int) -> NoReturn:
    try:
        with suppress(PermissionError):  # it leads a group already, as under sshd and srun
            os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, exit codes would be lost
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        processes.adopt_orphans()
        guardian_ended, guardian_lives = os.pipe()
        if daemon := os.fork():
            _guard(daemon)
        else:
            os.close(guardian_lives)
            processes.adopt_orphans()
            Daemon(read_fd, write_fd, guardian_ended).serve()
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        processes.kill_descendants()
        os._exit(0)


def _guard(daemon: int) -> None:
    code = os.waitstatus_to_exitcode(os.waitpid(daemon, 0)[1])
    if code < 0:
        with suppress(OSError):
            os.write(2, f"The daemon was killed by {processes.signal_name(-code)}.\n".encode())
