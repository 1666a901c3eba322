"""One login to a host of the pool, which all the tasks there share.

    task runner ─┐                              ┌─ supervisor ─► a script, or mpirun
    task runner ─┴─ link ══ SSH ══ host daemon ─┴─ supervisor ─► ...

The link and `host_daemon` only carry bytes, a channel for each task: `remote_task` has what is
said. The first task runner that needs a link starts it, and it leaves soon after the last.
"""

from __future__ import annotations

import json
import os
import socket
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import count

import rte
from rte.base import linux, param_sources, sockets
from rte.base.loop import Loop, Outbox
from rte.base.model import App, JobSpec, Node
from rte.batch.embedded import manager_lock
from rte.batch.model import Seat
from rte.launcher import pls
from rte.launcher.pls.heartbeat import Heartbeat
from rte.protocol import messages
from rte.protocol.link import LinkEnd

IDLE_SECONDS = 5.0
_OPEN, _BYTES = range(2)  # the kinds of frame; no bytes mean the end


class Unreachable(messages.Message):
    """All that a task runner hears from a link that could not log in."""

    reason: str


def connect(queue: str, seat: Seat, env: Mapping[str, str]) -> socket.socket | None:
    """Return a channel to a new supervisor on a host. Each way to log in has its own link."""
    login, env = json.dumps([seat.host, seat.user, seat.port]), manager_lock.lasting(env)
    # The last tells a link of this copy of rte from one that began before an upgrade.
    key = ascii([queue, sorted(env.items()), os.stat(rte.__file__).st_mtime_ns]).encode()
    address = f"\0rte-link-{os.geteuid()}-{zlib.crc32(key):08x}-{zlib.crc32(login.encode()):08x}"
    with suppress(OSError), socket.socket(socket.AF_UNIX) as listener:  # unless there is a link
        listener.bind(address)
        listener.listen(4096)
        linux.adopt_orphans(False)  # it must not become one of the job's processes
        manager_lock.detach(queue, listener.fileno(), env, "link", queue, login)
    linux.adopt_orphans()
    channel = socket.socket(socket.AF_UNIX)
    if channel.connect_ex(address) or not sockets.own_peer(channel):
        channel.close()
        return None
    return channel


class Channels:
    """Either end of the link. Each channel has its own limit on what is under way."""

    def __init__(
        self,
        loop: Loop,
        read_fd: int,
        write_fd: int,
        on_message: Callable[[messages.Message], object] = lambda _: None,
        on_open: Callable[[int, bytes], object] = lambda *_: None,
    ) -> None:
        self.link = LinkEnd(loop, read_fd, write_fd, on_message, self._take, lambda _: None)
        self.open: dict[int, tuple[socket.socket, Outbox]] = {}
        self.last_used = time.monotonic()
        self._loop = loop
        self._on_open = on_open

    def attach(self, number: int, near: socket.socket) -> None:
        self.open[number] = near, Outbox(self._loop, near.fileno())
        self._loop.on_readable(near.fileno(), lambda: self._pass_on(number, near))

    def _pass_on(self, number: int, near: socket.socket) -> None:
        if (data := sockets.read_available(near)) is None:
            return
        self.link.send_data(_BYTES, number, data)
        if not data:
            self._close(number)

    def _take(self, kind: int, number: int, data: bytes) -> None:
        if kind == _OPEN:
            self._on_open(number, data)
        elif number in self.open and data:
            self.open[number][1].write(data)
        elif number in self.open:
            self.open[number][1].when_empty(lambda: self._close(number))

    def _close(self, number: int) -> None:
        if found := self.open.pop(number, None):
            found[1].abandon()
            sockets.close(self._loop, found[0])
            self.last_used = time.monotonic()


def serve(login: str, listener_fd: int) -> None:
    """Be the link."""
    listener = socket.socket(fileno=listener_fd)
    listener.set_inheritable(False)
    listener.setblocking(False)
    host, user, port = json.loads(login)
    spec = JobSpec((App(("true",)),), params=param_sources.load(), quiet=True)
    launcher = pls.select(spec, f"{__package__}.host_daemon")
    try:
        (link,) = launcher.attempt([Node(host, user=user, port=port)])
        if isinstance(link, pls.Link):
            _carry(listener, link, spec.params.number("heartbeat_timeout"))
        else:
            _refuse(listener, link.cause)
    finally:
        listener.close()
        launcher.close()


def _accept(listener: socket.socket) -> socket.socket | None:
    with suppress(OSError):
        if sockets.own_peer(near := listener.accept()[0]):
            return near
    return None


def _refuse(listener: socket.socket, reason: str) -> None:
    loop = Loop()
    while near := _accept(listener):
        with near:
            fd = near.fileno()
            LinkEnd(loop, fd, fd, _ignore, _ignore, _ignore).send(Unreachable(reason))
            loop.on_readable(fd, None)


def _ignore(*_: object) -> None:
    return


def _carry(listener: socket.socket, link: pls.Link, timeout: float) -> None:
    loop, numbers = Loop(), count()
    channels = Channels(loop, link.read_fd, link.write_fd)
    heartbeat = Heartbeat(loop, timeout)
    heartbeat.add(link, channels.link)
    heartbeat.promise(True)

    def admit() -> None:
        if near := _accept(listener):
            number = next(numbers)
            channels.link.send_data(_OPEN, number, json.dumps(link.package_path).encode())
            channels.attach(number, near)

    def is_over() -> bool:
        is_idle = not channels.open and time.monotonic() - channels.last_used > IDLE_SECONDS
        return is_idle or not channels.link.open

    loop.on_readable(listener.fileno(), admit)
    loop.every(1.0, lambda: None)
    loop.run_until(is_over)
    listener.close()  # first, so that a task runner which tries again starts a new link
    for near, _ in channels.open.values():
        near.close()
    if not channels.link.open:
        link.close(0)
