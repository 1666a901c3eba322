"""The supervisor's end of `launcher.head.supervisor`: what each mpirun below us has said."""

from __future__ import annotations

import fcntl
import json
import os
import signal
import socket
from contextlib import suppress

from rte.base.processes import reaped_usage
from rte.base.sockets import own_peer
from rte.launcher.head.supervisor import send

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Mpirun:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.grace: float | None = None  # until it has said that, it may be no mpirun
        self.unread = b""


class Reports:
    def __init__(self) -> None:
        self.variables = {"RTE_SUPERVISOR": f"rte-supervisor-{os.urandom(8).hex()}"}
        self.launches = 0  # mpiruns that got as far as starting ranks
        self._requests: list[dict[str, Any]] = []
        self._received: list[dict[str, Any]] = []
        self._open: dict[socket.socket, _Mpirun] = {}
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind("\0" + self.variables["RTE_SUPERVISOR"])
        self._listener.listen(4096)
        self._listener.setblocking(False)

    def poll(self) -> None:
        with suppress(BlockingIOError):
            while True:
                link = self._listener.accept()[0]
                if pid := own_peer(link):
                    self._open[link] = _Mpirun(pid)
                else:
                    link.close()
        for link, mpirun in list(self._open.items()):
            with suppress(BlockingIOError):
                while piece := link.recv(1 << 16, socket.MSG_DONTWAIT):
                    *lines, mpirun.unread = (mpirun.unread + piece).split(b"\n")
                    for document in map(json.loads, lines):
                        if "grace" in document:
                            self.launches += 1
                            mpirun.grace = document["grace"]
                        elif "request" in document:
                            self._requests.append(document)
                        else:
                            self._received.append(document)
                link.close()
                del self._open[link]

    def take_requests(self) -> list[dict[str, Any]]:
        """Return what the job's processes have asked for with `ask_supervisor`."""
        self.poll()
        requests, self._requests = self._requests, []
        return requests

    def pids(self) -> list[int]:
        """Return the mpiruns that still run."""
        self.poll()
        return [mpirun.pid for mpirun in self._open.values() if mpirun.grace is not None]

    def grace(self) -> float:
        """Return the longest time that one of those gives its ranks to end."""
        self.poll()
        return max((mpirun.grace or 0.0 for mpirun in self._open.values()), default=0.0)

    def cause(self, status: int) -> str:
        """Return the words of the last mpirun that ended with this status."""
        self.poll()
        return next((r["cause"] for r in reversed(self._received) if r["status"] == status), "")

    def lost_hosts(self) -> tuple[str, dict[str, str]]:
        """Return the words of the last mpirun that lost hosts, and those, each with the reason."""
        self.poll()
        found = ((r["cause"], r["lost"]) for r in reversed(self._received) if r.get("lost"))
        return next(found, ("", {}))

    def usage(self) -> tuple[float, int]:
        """Return the CPU seconds and the largest peak of memory of all below us, on any host."""
        self.poll()
        used = [reaped_usage(), *((r["cpu_seconds"], r["peak_memory"]) for r in self._received)]
        return sum(seconds for seconds, _ in used), max(peak for _, peak in used)

    def close(self) -> None:
        for link in (self._listener, *self._open):
            link.close()


class Relay:
    """``mpirun --queue`` supervises its own launch, so it answers to any supervisor above it."""

    def __init__(self) -> None:
        self._link = link = socket.socket(socket.AF_UNIX)
        address = os.environ.get("RTE_SUPERVISOR")
        if address and not link.connect_ex("\0" + address) and own_peer(link):
            # Nothing ever comes down the link, so this signal means that the supervisor has gone.
            fcntl.fcntl(link, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(link, fcntl.F_SETSIG, signal.SIGTERM)
            fcntl.fcntl(link, fcntl.F_SETFL, os.O_ASYNC)

    def ask_for_grace(self, seconds: float) -> None:
        send(self._link, {"grace": seconds})

    def tell(self, status: int, cause: str) -> None:
        send(self._link, {"status": status, "cause": cause, "cpu_seconds": 0, "peak_memory": 0})

    def close(self) -> None:
        self._link.close()


def ask_supervisor(request: dict[str, object]) -> bool:
    """From inside a task, have it requeued, cancelled or signalled. Return whether it was heard."""
    with socket.socket(socket.AF_UNIX) as link:
        address = os.environ.get("RTE_JOB_SUPERVISOR")
        if not address or link.connect_ex("\0" + address) or not own_peer(link):
            return False
        send(link, request)
    return True


def headline(cause: str) -> str:
    """Cut a cause down to one line. Of a traceback, that keeps the exception."""
    first, *rest = cause.split("\n")
    if first.endswith("exception:") and (bare := [line for line in rest if line[:1].strip()]):
        return f"{first} {bare[-1]}"
    return first.removesuffix(".")
