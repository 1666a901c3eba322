"""The head's end of the way to one daemon, the same whatever carries it."""

from __future__ import annotations

import _socket  # `socket` would add enum and selectors to every launch
import os
import select
import sys
import time

from rte.base import linux

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rte.base.model import App, Node

CLOSE_SECONDS = 3.0
PRINTED_LIMIT = 4096
KEPT = b"rte: the job's directory was kept.\n"  # the last words of a host whose daemon ended early


class Carrier:
    """What lies behind a link's socket: a process, an SSH channel or a step of Slurm."""

    is_child = True  # on mpirun's own host, the daemon descends from mpirun
    is_ssh = False

    def sshd_address(self) -> tuple[str, int] | None:
        """Return where an SSH login has connected to, if it has a TCP connection of its own."""
        return None

    def printed(self) -> bytes:
        """Return the last things that the far side wrote outside the link."""
        raise NotImplementedError

    def release(self, deadline: float) -> None:
        """Give up all that was held, waiting no later than `deadline` (monotonic)."""
        raise NotImplementedError


class Link:
    """A byte stream to a daemon. The link owns its descriptors; the head may make them nonblocking.

    The end of the stream means that the daemon, or the way to it, is gone.
    """

    is_routed = False  # it leads through a tree

    def __init__(self, node: Node, stream: _socket.socket, carrier: Carrier) -> None:
        self.node = node
        self.read_fd = self.write_fd = stream.fileno()
        self.is_child = node.local and carrier.is_child
        self.started_by = ""  # its parent in a tree, unless that is the head
        self.connect_seconds = 0.0  # to reach the host and log in
        self.start_seconds = 0.0  # from there until the daemon's code was about to run
        self.python = sys.executable  # what stands for mpirun's interpreter on that host
        self.package_path: tuple[str, ...] = ()  # for PYTHONPATH, where rte had to be shipped
        self.workdir: str | None = None  # stands for mpirun's directory, where files were shipped
        self.moves: dict[str, str] = {}  # paths here, and their shipped copies there
        self.agent_env: dict[str, str] = {}  # what --launch-agent has set there
        self.noise = b""  # what a login script printed before the link began
        self.had_ranks = False
        self.done = False  # the daemon has said its last, so the stream is free for other use
        self.lost = False  # the daemon, or the way to it, went before that
        self._stream = stream
        self.carrier = carrier
        self._closed = False

    def printed(self) -> str:
        """Return what login scripts and the daemon itself printed, for an error message."""
        text = self.noise + self.carrier.printed().replace(KEPT, b"")
        return text[-PRINTED_LIMIT:].decode(errors="replace").strip()

    def left_results(self) -> bool:
        return KEPT in self.carrier.printed()

    def setting(self) -> object:
        """Return a value that is equal for hosts whose ranks get the same paths and variables."""
        variables = tuple(self.agent_env.items())
        return self.node.local, self.package_path, self.workdir, *self.moves.items(), variables

    def relocate(self, app: App) -> App:
        """Return an app as it is on this host: where shipping put it, inside the launch agent."""
        added = {name: value for name, value in self.agent_env.items() if name not in app.env}
        if self.moves:
            from rte.launcher.pls import programs

            app = programs.relocate(app, self.moves, self.workdir)
        return app.replace(env={**app.env, **added}) if added else app

    def restore(self, app: App) -> App:
        """Return an app that a rank on this host spawns, in the paths of mpirun's host."""
        if not self.workdir or os.getcwd() not in self.moves:
            return app
        from rte.launcher.pls import programs

        return programs.restore(app, self.workdir)

    def open_stream(self) -> int:
        """Return a new descriptor of the stream, for use once the daemon is done."""
        return os.dup(self.read_fd)

    def hang_up(self) -> None:
        """End the stream towards the daemon, after all that was written to it."""
        try:
            self._stream.shutdown(_socket.SHUT_WR)
        except OSError:
            return

    def close(self, timeout: float = CLOSE_SECONDS) -> None:
        """Hang up and wait for the daemon to leave. Pass 0 for a host that is known to be lost."""
        if self._closed:
            return
        self._closed = True
        deadline = time.monotonic() + timeout
        self.hang_up()
        self._drain(deadline)
        self._stream.close()
        self.carrier.release(deadline)

    def _drain(self, deadline: float) -> None:
        try:
            while readable(self.read_fd, deadline - time.monotonic()):
                if not os.read(self.read_fd, 1 << 16):
                    return
        except OSError:
            return


def readable(fd: int, timeout: float) -> bool:
    poll = select.poll()
    poll.register(fd, select.POLLIN)
    return timeout > 0 and bool(poll.poll(timeout * 1000))


class Log:
    """Takes a child's stray output. It is a file in memory, so nobody has to keep reading it."""

    def __init__(self) -> None:
        self.fd = linux.memfd_create("rte-log")
        self._kept = b""

    def tail(self) -> bytes:
        if self.fd >= 0:
            start = max(0, os.fstat(self.fd).st_size - PRINTED_LIMIT)
            self._kept = os.pread(self.fd, PRINTED_LIMIT, start)
        return self._kept

    def close(self) -> None:
        if self.fd >= 0:
            self.tail()
            fd, self.fd = self.fd, -1
            if fd >= 0:  # or another thread has just closed it
                os.close(fd)
