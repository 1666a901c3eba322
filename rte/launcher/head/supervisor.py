"""An mpirun that works for a batch job or for ``rte.run`` tells its supervisor how it ended.

It connects before any rank starts, and sends two lines of JSON: its grace period at once, and its
account at the end. If the supervisor dies first, the ranks do not outlive it.
"""

from __future__ import annotations

import _socket
import json
import os
import signal
from contextlib import contextmanager, suppress

from rte.base.sockets import own_peer
from rte.launcher.head.causes import Cause
from rte.protocol.messages import LimitMemory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from rte.base.model import JobSpec
    from rte.launcher.head.causes import End
    from rte.launcher.head.hosts import Host, Hosts
    from rte.launcher.head.state import JobState

_LONGEST_CAUSE = 8000  # the socket's buffer holds it even if nobody reads before mpirun has gone


@contextmanager
def informed(
    address: str, spec: JobSpec, state: JobState, hosts: Hosts, end: End
) -> Iterator[None]:
    """The job runs inside it."""
    if asked := os.environ.get("RTE_JOB_MEMORY"):
        for host in hosts.connected:
            if not host.link.is_child:  # those are the supervisor's to watch
                _limit_memory(host, *map(int, asked.split()), end=end)
    link = _socket.socket(_socket.AF_UNIX)
    try:
        if link.connect_ex("\0" + address) or not own_peer(link):  # it is on another host
            yield
            return

        def abandoned() -> None:
            hosts.loop.on_readable(link.fileno(), None)
            end(Cause(1, "the process that supervised this job has gone.", final=True))

        hosts.loop.on_readable(link.fileno(), abandoned)
        send(link, {"grace": spec.params.number("kill_grace")})
        yield
        send(link, _account(state, hosts))
    finally:
        link.close()


def _limit_memory(host: Host, per_rank: int, per_host: int, *, end: End) -> None:
    from rte.base.memory import excess

    limit = (host.link.node.limit or 1) * per_rank + per_host
    cause = Cause(128 + signal.SIGKILL, f"{excess(limit, host.name)}.")
    host.link_end.call(LimitMemory(limit), lambda exceeded: exceeded and end(cause))


def send(link: _socket.socket, document: dict[str, object]) -> None:
    with suppress(OSError):  # there is no supervisor, or no longer
        link.sendall(json.dumps(document).encode() + b"\n")


def _account(state: JobState, hosts: Hosts) -> dict[str, object]:
    """The kernel tells the supervisor what our children used, so only other daemons count."""
    cause = str(state.cause or "")
    if len(cause) > _LONGEST_CAUSE:
        cause = f"{cause[: _LONGEST_CAUSE // 2]}\n...\n{cause[-_LONGEST_CAUSE // 2 :]}"
    used = [host.usage for host in hosts.by_name.values() if not host.link.is_child]
    gone = (host for host in hosts.by_name.values() if host.loss and not host.link.node.local)
    return {
        "status": state.status,
        "lost": {host.name: host.loss for host in gone} if state.status else {},
        "cause": cause,
        "cpu_seconds": sum(seconds for seconds, _ in used),
        "peak_memory": max((peak for _, peak in used), default=0),
    }
