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
from typing import TYPE_CHECKING, Any

from rte.daemon import pmix_host, scratch
from rte.daemon.channel import STDERR, Channel
from rte.daemon.desk import Desk
from rte.daemon.loop import Loop, Outbox
from rte.daemon.rank import Rank
from rte.registry.pmix import Layout

if TYPE_CHECKING:
    from rte.daemon.channel import Answer

_REMEDY = (
    "Install PMIx there (libpmix2 on Debian), or name its library with "
    "--mca pmix_server_library FILE."
)


class PmixLink:
    def __init__(self, loop: Loop, head: Channel, plan: Mapping[str, Any], desk: Desk) -> None:
        self._loop = loop
        self._head = head
        self._plan = plan
        self._desk = desk
        self._first: Rank | None = None
        self._address: tuple[str, int] | None = None  # the server's, once it listens
        self._waiting: list[tuple[socket.socket, Rank]] = []
        self._fences: deque[tuple[str, Answer]] = deque()  # the head takes one at a time

    @property
    def in_fence(self) -> bool:
        return bool(self._fences)

    def serve(self, client: socket.socket, rank: Rank) -> None:
        self._waiting.append((client, rank))
        if not self._first:
            self._first = rank
            self._head.call("layout", partial(self._start, rank), world=self._plan["world"])
        self._relay_waiting()

    def finish_fence(self, values: Mapping[str, str]) -> None:
        self._fences.popleft()[1](list(values.values()))
        if self._fences:
            self._enter_fence()

    def _start(self, first: Rank, world: Mapping[str, Any] | None) -> None:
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
        handlers: dict[str, Callable[..., object]] = {
            "listening": self._listening,
            "failed": self._fail,
            "finalize": self._finalize,
            "abort": self._abort,
            "fence": self._fence,
            "show": self._show,
            "group": self._refuse_group,
            "spawn": self._desk.refuse_spawn,
        }
        fd = self._link.fileno()
        Channel(
            self._loop,
            fd,
            fd,
            on_message=lambda name, fields: handlers[name](**fields),
            on_data=print,
            on_end=lambda _: self._fail("the process that hosted it has died", remedy=""),
        )

    def _fail(self, reason: str, remedy: str = _REMEDY) -> None:
        """The ranks are left waiting. If we hung up, each would go on as a world of one."""
        assert self._first
        self._desk.refuse(self._first, f"needs a PMIx server, and there is none: {reason}", remedy)

    def _listening(self, address: tuple[str, int]) -> None:
        self._address = (address[0], address[1])
        self._relay_waiting()

    def _relay_waiting(self) -> None:
        while self._address and self._waiting:
            client, rank = self._waiting[-1]
            try:
                server = socket.create_connection(self._address)
            except OSError as error:
                self._fail(str(error), remedy="")
                return
            self._waiting.pop()
            _Relay(self._loop, client, server, partial(self._desk.left, rank))

    def _finalize(self, rank: int, answer: Answer) -> None:
        self._desk.ranks[rank].finalized = True
        answer(None)

    def _abort(self, rank: int, status: int) -> None:
        request = {"exitcode": str(status)}
        self._head.send("aborted", rank_id=self._desk.ranks[rank].id, request=request)

    def _show(self, rank: int, text: str, answer: Answer) -> None:
        if line := text.rstrip():
            self._head.send_data(STDERR, self._desk.ranks[rank].id, os.fsencode(line + "\n"))
        answer(None)

    def _refuse_group(self) -> None:
        assert self._first
        reason = "is in a job that makes a communicator from a group, which rte does not serve"
        self._desk.refuse(self._first, reason, "Use Open MPI's own mpirun for MPI sessions.")

    def _fence(self, data: str, answer: Answer) -> None:
        for rank in self._desk.ranks.values():
            rank.mark("contact")
        self._fences.append((data, answer))
        if len(self._fences) == 1:
            self._enter_fence()

    def _enter_fence(self) -> None:
        values = {f"pmix-{self._plan['ranks'][0]['node']}": self._fences[0][0]}
        self._head.send("fence", world=self._plan["world"], values=values)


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
        try:
            data = source.recv(1 << 16)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            self._outboxes[target].write(data)
            return
        for end, outbox in self._outboxes.items():
            outbox.abandon()
            self._loop.on_readable(end.fileno(), None)
            end.close()
        self._on_end()
