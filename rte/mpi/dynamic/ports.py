"""Accept, Connect and Join: the leaders of the two groups talk over a socket.

A port is a second name under which its process answers, with a key of its own. Its name is
``rte1:NAME:KEY:ADDRESS``, where the address is as in rte.mpi.runtime.network.
"""

import json
import os
import re
import select
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from rte.mpi.base.constants import ERR_PORT
from rte.mpi.base.errors import Error, error
from rte.mpi.base.threads import start_service
from rte.mpi.binding.core import process, progress, transports
from rte.mpi.binding.core.comm_state import require_running
from rte.mpi.coll import kinds
from rte.mpi.context.state import CommState
from rte.mpi.dynamic import addresses
from rte.mpi.dynamic.intercomm import LeaderExchange, join_groups
from rte.mpi.runtime import diagnosis, lifecycle, network

_NAME = re.compile(r"rte1:([0-9a-f]{16}):([0-9a-f]{32}):([^/]+/\d{1,5}/[0-9a-f.:,]+)")
_HEADER = struct.Struct("!4sI")
_VERSION = b"rtm1"

_T = TypeVar("_T")

Check = Callable[[], object]  # it raises if a failure has made the wait pointless

_open: dict[str, "Port"] = {}


def _no_check() -> None:
    pass


class Port:
    def __init__(self) -> None:
        require_running()
        addresses.start_listening()
        self.job, self.secret, self.address = os.urandom(8), os.urandom(16), process.me.address
        self.name = f"rte1:{self.job.hex()}:{self.secret.hex()}:{self.address}"
        self._why_closed: Error | None = None
        _open[self.name] = self
        transports.open_port(self.job, self.secret)
        if _close_all not in lifecycle.finalizers:
            lifecycle.finalizers.append(_close_all)

    def next_caller(self, check: Check = _no_check) -> socket.socket:
        """Wait for one, passing over those that have left."""

        def take() -> int | None:
            if self._why_closed:
                raise self._why_closed
            return transports.next_caller(self.job)

        while True:
            connection = _await_connection(take, check, "a caller at its port")
            with suppress(Error):
                return _once_both_are_ready(connection, check, speak_first=True)

    def close(self, why: Error | None = None) -> None:
        """An Accept that is waiting raises `why`."""
        self._why_closed = self._why_closed or why or error(ERR_PORT, "the port has been closed")
        _open.pop(self.name, None)
        transports.close_port(self.job)


def _close_all() -> None:
    for port in list(_open.values()):
        port.close()


def own(port_name: str) -> Port:
    if port_name not in _open:
        raise error(ERR_PORT, "this process has no such port open; Open_port makes one")
    return _open[port_name]


def accept(state: CommState, root: int, port_name: str) -> CommState:
    return _join_groups_over(
        state, root, lambda check: own(port_name).next_caller(check), speak_first=True
    )


def connect(state: CommState, root: int, port_name: str) -> CommState:
    return _join_groups_over(state, root, partial(call, port_name), speak_first=False)


def join(state: CommState, fd: int) -> CommState:
    """Both ends speak first. Their few bytes fit any socket's buffer."""
    return join_groups(state, 0, lambda: exchange_over(fd, speak_first=True))


def _join_groups_over(
    state: CommState, root: int, get_socket: Callable[[Check], socket.socket], *, speak_first: bool
) -> CommState:
    with ExitStack() as cleanup:

        def open_exchange() -> LeaderExchange:
            connection = get_socket(state.check_whole)
            cleanup.callback(hang_up, connection)
            return exchange_over(connection.fileno(), state.check_whole, speak_first=speak_first)

        return join_groups(
            state, root, open_exchange, kinds.ACCEPT if speak_first else kinds.CONNECT
        )


def call(port_name: str, check: Check = _no_check) -> socket.socket:
    """Return a connection to the port, once an Accept has taken it."""
    parts = _NAME.fullmatch(port_name.strip()) if isinstance(port_name, str) else None
    if not parts:
        raise error(ERR_PORT, "it is not a whole name from rte's Open_port")
    addresses.start_listening()
    name, secret = bytes.fromhex(parts[1]), bytes.fromhex(parts[2])
    try:
        dialling = transports.PortCall(name, *network.routes(parts[3]), secret)
        connection = _await_connection(dialling.take, check, "the other end of a port")
    except OSError as failure:
        detail = "the port is closed, its process has ended, or a firewall is in the way"
        raise error(ERR_PORT, f"{detail} ({failure})") from None
    return _once_both_are_ready(connection, check, speak_first=False)


def _await_connection(take: Callable[[], int | None], check: Check, what: str) -> socket.socket:
    taken: list[socket.socket] = []

    def has_come() -> bool:
        check()
        if (fd := take()) is not None:
            taken.append(socket.socket(fileno=fd))
        return bool(taken)

    with _hoping_for(what):
        progress.wait_until(has_come)
    return taken[0]


def _once_both_are_ready(
    connection: socket.socket, check: Check, *, speak_first: bool
) -> socket.socket:
    try:
        _swap(connection.fileno(), speak_first, check, None)
    except BaseException:
        hang_up(connection)
        raise
    return connection


def hang_up(connection: socket.socket) -> None:
    """Closing alone would not end a read that an interrupted call has left behind."""
    with connection, suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def exchange_over(fd: int, check: Check = _no_check, *, speak_first: bool) -> LeaderExchange:
    return partial(_swap, fd, speak_first, check)


def _swap(fd: int, speak_first: bool, check: Check, value: Any) -> Any:
    def talk() -> Any:
        if speak_first:
            _write(fd, value)
        answer = _read(fd)
        if not speak_first:
            _write(fd, value)
        return answer

    try:
        return _in_background(talk, check)
    except OSError as failure:
        raise error(ERR_PORT, f"the other side did not finish connecting: {failure}") from None


def _write(fd: int, value: Any) -> None:
    body = json.dumps(value).encode()
    rest = _HEADER.pack(_VERSION, len(body)) + body
    while rest:
        _wait_for(fd, select.POLLOUT)
        rest = rest[os.write(fd, rest) :]


def _read(fd: int) -> Any:
    version, size = _HEADER.unpack(_read_exactly(fd, _HEADER.size))
    if version != _VERSION:
        raise OSError("it does not run this version of rte")
    return json.loads(_read_exactly(fd, size))


def _read_exactly(fd: int, size: int) -> bytes:
    data = b""
    while len(data) < size:
        _wait_for(fd, select.POLLIN)
        if not (piece := os.read(fd, size - len(data))):
            raise OSError("it has closed the port or the connection")
        data += piece
    return data


def _wait_for(fd: int, event: int) -> None:
    """The socket that Join is given may be nonblocking."""
    watched = select.poll()
    watched.register(fd, event)
    watched.poll()


def _in_background(task: Callable[[], _T], check: Check) -> _T:
    """Run a task that blocks, while this thread moves messages and sees signals."""
    results: list[_T] = []
    failures: list[Exception] = []

    def run() -> None:
        try:
            results.append(task())
        except Exception as failure:
            failures.append(failure)
        progress.wake()

    with _hoping_for("the other end of a port"):
        start_service(run)
        progress.wait_until(lambda: results or failures or check())
    if failures:
        raise failures[0]
    return results[0]


@contextmanager
def _hoping_for(what: str) -> Iterator[None]:
    key = object()
    diagnosis.outside[key] = what
    try:
        yield
    finally:
        del diagnosis.outside[key]
