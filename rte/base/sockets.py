"""Unix sockets for the loop. They come from `_socket`, which spares a launch 4 ms of imports."""

from __future__ import annotations

import _socket
import os
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from rte.base.loop import Loop


def listen(
    loop: Loop, address: str, on_accept: Callable[[_socket.socket, int], object]
) -> _socket.socket:
    """Hand over each connection from this user, with its pid. The address is an abstract one."""
    listener = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    listener.bind("\0" + address)
    listener.listen(4096)
    listener.setblocking(False)

    def accept() -> None:
        try:
            connection = _socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
        except (BlockingIOError, ConnectionError):
            return
        if pid := own_peer(connection):
            on_accept(connection, pid)
        else:
            connection.close()

    loop.on_readable(listener.fileno(), accept)
    return listener


def close(loop: Loop, socket: _socket.socket | None) -> None:
    """Stop watching it first. It may be closed already."""
    if socket:
        loop.on_readable(socket.fileno(), None)
        socket.close()


def listen_on_loopback() -> _socket.socket | None:
    """None in a sandbox that has no network at all."""
    try:
        listener = _socket.socket()
        listener.bind((b"127.0.0.1", 0))  # a str would import the idna codec
    except OSError:
        return None
    listener.listen(4096)
    listener.setblocking(False)
    return listener


def own_peer(connection: _socket.socket) -> int | None:
    """Return the pid at the other end, unless that process belongs to another user."""
    credentials = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    pid, user, _ = struct.unpack("iII", credentials)
    return pid if user == os.geteuid() else None


def read_available(connection: _socket.socket, most: int = 1 << 16) -> bytes | None:
    """Return the next bytes. They are empty at the end or after an error; None means not yet."""
    try:
        return connection.recv(most)
    except BlockingIOError:
        return None
    except OSError:
        return b""


def receive(connection: _socket.socket) -> tuple[bytes, list[int]]:
    """Return the next bytes, none at the end, and the descriptors that came with them."""
    try:
        data, attached, _, _ = connection.recvmsg(1 << 16, 64, _socket.MSG_CMSG_CLOEXEC)
    except ConnectionError:
        return b"", []
    return data, [fd for *_, packed in attached for fd in memoryview(packed).cast("i")]
