"""The far end of a `host_link`. It forks a supervisor for each channel.

When it goes, every supervisor's channel ends, and so does its task.
"""

from __future__ import annotations

import gc
import json
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from rte.base import linux, processes
from rte.base.loop import Loop
from rte.batch.embedded import remote_task
from rte.batch.embedded.host_link import Channels
from rte.launcher.daemon.heartbeat import HeadWatch
from rte.launcher.pls.local import retitle
from rte.protocol import messages


def main(read_fd: int, write_fd: int) -> NoReturn:
    retitle(b"rte-host")
    linux.adopt_orphans()
    loop, supervisors = Loop(), set[int]()

    def obey(message: messages.Message) -> None:
        if isinstance(message, messages.Watch):
            watch.expect(message.timeout, message.by_ssh)
        elif isinstance(message, messages.Ping):
            message.answer(None)

    def start(number: int, package_path: bytes) -> None:
        near, far = socket.socketpair()
        if (pid := os.fork()) == 0:
            _become_supervisor(far, lambda: remote_task.serve(far, json.loads(package_path)))
        far.close()
        supervisors.add(pid)
        channels.attach(number, near)

    def exited(pid: int, code: int) -> None:
        if pid in supervisors:
            supervisors.remove(pid)
            if code:
                _kill_orphans(supervisors)

    channels = Channels(loop, read_fd, write_fd, obey, start)
    watch = HeadWatch(loop, channels.link, read_fd, lambda: False)
    loop.on_signal(signal.SIGCHLD, lambda: processes.reap(exited))
    loop.run_until(lambda: not channels.link.open)
    os._exit(0)


def _become_supervisor(channel: socket.socket, work: Callable[[], object]) -> NoReturn:
    try:
        gc.freeze()  # the daemon's garbage must not close descriptors whose numbers we reuse
        os.setsid()
        signal.set_wakeup_fd(-1)
        processes.close_all_but(channel.fileno())
        retitle(b"rte-task")
        work()
        os._exit(0)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(1)


def _kill_orphans(supervisors: set[int]) -> None:
    """A supervisor has been killed, and its task's processes have become the daemon's."""
    import psutil

    for child in psutil.Process().children():
        if child.pid not in supervisors:
            with suppress(psutil.Error):
                for process in (child, *child.children(recursive=True)):
                    processes.signal_process(process.pid, signal.SIGKILL)
