"""Memory that some ranks of a host share: one makes it, and passes it on at a Unix socket.

It is a memfd, so it needs no room in /dev/shm and is gone with the last rank that uses it.
"""

import _socket
import os
import struct
from collections.abc import Callable

from rte.base import linux
from rte.protocol import pmi_client

Wait = Callable[[int], object]  # for a descriptor to be readable; it may give up by raising


def create(name: str, size: int) -> int:
    memory = linux.memfd_create(name)
    os.ftruncate(memory, size)
    return memory


def open_fd_socket(callers: int) -> _socket.socket:
    """The others must learn its ``getsockname()``."""
    fd_socket = _new_socket()
    fd_socket.bind(b"\0rte-" + os.urandom(8).hex().encode())
    fd_socket.listen(callers)
    return fd_socket


def hand_out(
    segment: int, fd_socket: _socket.socket, callers: int, wait: Wait | None = None
) -> None:
    attached = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", segment))]
    while callers:
        if wait:
            wait(fd_socket.fileno())
        caller = _socket.socket(fileno=fd_socket._accept()[0])  # type: ignore[attr-defined]
        if pmi_client.peer_is_this_user(caller):
            caller.sendmsg([b"\0"], attached)
            callers -= 1
        caller.close()
    fd_socket.close()


def fetch(address: bytes, wait: Wait | None = None) -> int:
    fd_socket = _new_socket()
    try:
        fd_socket.connect(address)
        if wait:
            wait(fd_socket.fileno())
        attached = fd_socket.recvmsg(1, _socket.CMSG_SPACE(4), _socket.MSG_CMSG_CLOEXEC)[1]
        if not attached or not pmi_client.peer_is_this_user(fd_socket):
            raise OSError("the host's first rank did not share its memory")
    except ConnectionRefusedError:
        raise OSError(
            "ranks of one host cannot reach each other's sockets. If each has a network "
            "namespace of its own, use '--mca btl tcp,self'"
        ) from None
    finally:
        fd_socket.close()
    return int(struct.unpack("i", attached[0][2])[0])


def _new_socket() -> _socket.socket:
    made = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    made.settimeout(None)
    return made
