"""The daemon's end of a world's PMIx server: it relays the ranks' bytes, and carries the fences.

Ranks call the daemon's own port and not the server's, because the server starts only when the
first of them calls. So nothing else pays for it, and we know by then which libpmix is needed.
"""

from __future__ import annotations

import os
import socket
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from rte.base import sockets
from rte.base.loop import Loop, Outbox
from rte.launcher.daemon import pmix_host, scratch
from rte.launcher.daemon.local_world import LocalWorld
from rte.launcher.daemon.rank import LocalRank
from rte.protocol import messages
from rte.protocol.link import STDERR, LinkEnd
from rte.protocol.pmix import Layout

_REMEDY = (
    "Install PMIx there (libpmix2 on Debian), or name its library with "
    "--mca pmix_server_library FILE."
)


class PmixLink:
    def __init__(self, loop: Loop, head: LinkEnd, world: LocalWorld) -> None:
        self._loop = loop
        self._head = head
        self._plan = world.plan
        self._world = world
        self._first: LocalRank | None = None
        self._address: tuple[str, int] | None = None  # the server's, once it listens
        self._waiting: list[tuple[socket.socket, LocalRank]] = []
        self._fences: deque[pmix_host.PmixFence] = deque()  # the head takes one at a time

    @property
    def in_fence(self) -> bool:
        return bool(self._fences)

    def serve(self, client: socket.socket, rank: LocalRank) -> None:
        self._waiting.append((client, rank))
        if not self._first:
            self._first = rank
            self._head.call(messages.AskLayout(self._plan["world"]), partial(self._start, rank))
        self._relay_waiting()

    def finish_fence(self, values: Mapping[str, str]) -> None:
        self._fences.popleft().answer(list(values.values()))
        if self._fences:
            self._enter_fence()

    def _start(self, first: LocalRank, world: messages.WorldLayout | None) -> None:
        if world is None:  # the head is gone
            return
        plan, here = self._plan, self._plan["ranks"][0]["node"]
        layout = Layout(
            plan["name"],
            _host_names(world["hosts"], here),
            here,
            world["host_of_rank"],
            world["app_of_rank"],
            plan["universe_size"],
            f"{scratch.of_world(plan['name'])}/session",  # which the first rank to end may empty
        )
        try:
            os.mkdir(layout.directory)
            self._link = pmix_host.start(layout, plan["apps"][first.app]["env"], first.holder)
        except OSError as error:
            self._fail(str(error))
            return
        fd = self._link.fileno()
        LinkEnd(
            self._loop,
            fd,
            fd,
            on_message=self._take,
            on_data=print,
            on_end=lambda _: self._fail("the process that hosted it has died", remedy=""),
        )

    def _take(self, message: messages.Message) -> None:
        match message:
            case pmix_host.PmixListening():
                self._address = (message.host, message.port)
                self._relay_waiting()
            case pmix_host.PmixFailed():
                self._fail(message.reason)
            case pmix_host.PmixFinalize():
                self._world.ranks[message.rank].finalized = True
                message.answer(None)
            case pmix_host.PmixAbort():
                request = {"exitcode": str(message.status)}
                self._head.send(messages.Aborted(self._world.ranks[message.rank].id, request))
            case pmix_host.PmixFence():
                self._fence(message)
            case pmix_host.PmixShow():
                self._show(message.rank, message.text)
                message.answer(None)
            case pmix_host.PmixGroupRefused():
                self._refuse_group()
            case pmix_host.PmixSpawnRefused():
                self._world.refuse_spawn()

    def _fail(self, reason: str, remedy: str = _REMEDY) -> None:
        """The ranks are left waiting. If we hung up, each would go on as a world of one."""
        assert self._first
        self._world.refuse(self._first, f"needs a PMIx server, and there is none: {reason}", remedy)

    def _relay_waiting(self) -> None:
        while self._address and self._waiting:
            client, rank = self._waiting[-1]
            try:
                server = socket.create_connection(self._address)
            except OSError as error:
                self._fail(str(error), remedy="")
                return
            self._waiting.pop()
            _Relay(self._loop, client, server, partial(self._world.left, rank))

    def _show(self, rank: int, text: str) -> None:
        if line := text.rstrip():
            self._head.send_data(STDERR, self._world.ranks[rank].id, os.fsencode(line + "\n"))

    def _refuse_group(self) -> None:
        assert self._first
        reason = "is in a job that makes a communicator from a group, which rte does not serve"
        self._world.refuse(self._first, reason, "Use Open MPI's own mpirun for MPI sessions.")

    def _fence(self, call: pmix_host.PmixFence) -> None:
        for rank in self._world.ranks.values():
            rank.mark("contact")
        self._fences.append(call)
        if len(self._fences) == 1:
            self._enter_fence()

    def _enter_fence(self) -> None:
        values = {f"pmix-{self._plan['ranks'][0]['node']}": self._fences[0].data}
        self._head.send(messages.EnterFence(self._plan["world"], values))


def _host_names(names: Sequence[str], here: int) -> list[str]:
    """A rank looks for its own host name among them, and PMIx cuts off domains before it does."""
    own = os.uname().nodename
    taken = {own.partition(".")[0]}
    distinct = []
    for index, name in enumerate(names):
        short = name.partition(".")[0]
        distinct.append(own if index == here else f"host-{index}" if short in taken else name)
        taken.add(short)
    return distinct


class _Relay:
    """Copies bytes both ways, until the client ends. A server that ends is reported elsewhere."""

    def __init__(
        self, loop: Loop, client: socket.socket, server: socket.socket, on_end: Callable[[], object]
    ) -> None:
        self._loop = loop
        self._on_end = on_end
        self._outboxes = {end: Outbox(loop, end.fileno()) for end in (client, server)}
        for source, target in ((client, server), (server, client)):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            loop.on_readable(source.fileno(), partial(self._copy, source, target))

    def _copy(self, source: socket.socket, target: socket.socket) -> None:
        if (data := sockets.read_available(source)) is None:
            return
        if data:
            self._outboxes[target].write(data)
            return
        for end, outbox in self._outboxes.items():
            outbox.abandon()
            self._loop.on_readable(end.fileno(), None)
            end.close()
        self._on_end()
