"""Where one world's processes on this host reach their daemon.

Beside PMI-1 and the additions in `rte.protocol.pmi_wire`, it answers `rte.agent.agent`:

``cmd=rte_attach rank=R layout=NAME:NUMBER,...``
    It comes with the process's memory. The reply names the rank's stdout. With ``dumps=1``, the
    connection stays open for the report of a crash.
``cmd=rte_raised rank=R kind=TEXT text=TEXT stderr=FILE``
    An uncaught exception. Unless the reply has ``shown=1``, the process prints it itself.
``cmd=rte_awaits rank=R what=TEXT status=N``
    The program has ended, and Python waits for this before it exits. No text takes that back.
``cmd=rte_notice rank=R text=TEXT``
    Something to tell the user.
``cmd=rte_debug rank=R request=TEXT``
    From a debugger; see `rte.protocol.debugging`.
``cmd=rte_await_stall rank=R ...``, ``cmd=rte_test_failed rank=R ...``
    From pytest; see `rte.launcher.head.stalls`.

A rank that is traced sends ``cmd=rte_trace`` with memfds for its records and its stacks. The reply
has ``collected=1`` if it is to use them, and otherwise the ``path=HEX`` of its file, if the head
knows of a trace.
"""

from __future__ import annotations

import _socket
import os
import signal

from rte.base import processes, sockets
from rte.base.loop import Outbox
from rte.launcher.daemon.local_world import MPICH, RTE, LocalWorld
from rte.launcher.daemon.rank import Interpreter, LocalRank
from rte.protocol import messages, pmi_wire
from rte.protocol.pmi_server import Store

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from rte.base.loop import Loop
    from rte.launcher.daemon.debug_sessions import DebugSessions
    from rte.launcher.daemon.notices import News
    from rte.launcher.daemon.pmi_port import PmiPort
    from rte.launcher.daemon.trace_forwarder import TraceForwarder
    from rte.protocol.link import LinkEnd
    from rte.protocol.plan import Plan

_FOR_THE_HEAD = {"publish_name", "lookup_name", "unpublish_name", "rte_spawn"}
_LONGEST_LINE = 1 << 24
_MOST_INTERPRETERS = 3  # of one rank at a time: a wrapper or two, and the program
_FIRST_LOOK_SECONDS = 1.0  # for lost environments; each look comes twice as late as the last


class Connection:
    def __init__(
        self, loop: Loop, socket: _socket.socket, pid: int, rank: LocalRank | None
    ) -> None:
        self.socket = socket
        self.pid = pid
        self.rank = rank  # whom it may speak PMI for
        self.outbox = Outbox(loop, socket.fileno())
        self.received = bytearray()
        self.fds: list[int] = []

    def reply(self, cmd: str, **fields: object) -> None:
        self.outbox.write(pmi_wire.encode(cmd, **fields))


class RankServer:
    def __init__(
        self, loop: Loop, link: LinkEnd, plan: Plan, traces: Callable[[], TraceForwarder]
    ) -> None:
        self.address = f"rte-registry-{os.urandom(12).hex()}"
        self._world = LocalWorld(loop, link, plan)
        self.ranks = self._world.ranks
        self.debug_sessions: DebugSessions | None = None
        self._loop = loop
        self._link = link
        self._traces = traces
        self._store = Store(
            plan["name"],
            plan["values"],
            len(self.ranks),
            -1 if plan["unlimited"] else plan["universe_size"],
            lambda values: link.send(messages.EnterFence(plan["world"], values)),
            lambda version, block, then: link.call(
                messages.LookUp(plan["world"], version, block), then
            ),
        )
        self._plan = plan
        self._holders: dict[LocalRank, Connection] = {}
        self._unclaimed = len(self.ranks)  # those that may yet run a program of another MPI
        self._notices = self._recovery = None
        if plan["recovers"]:
            from rte.launcher.daemon.notices import Notices
            from rte.launcher.daemon.recovery import RecoveryRequests

            self._notices = Notices(loop, plan["name"], self.ranks)
            self._recovery = RecoveryRequests(link, plan["name"], self.ranks)
        self._pmi_port: PmiPort | None = None
        self._port_listener = None if plan["pmi"] == "none" else sockets.listen_on_loopback()
        self.port: int | None = None  # for PMI-1 and PMIx
        if listener := self._port_listener:
            self.port = listener.getsockname()[1]
            loop.on_readable(listener.fileno(), lambda: self._open_pmi_port().accept(listener))
        self._listener = sockets.listen(
            loop,
            self.address,
            lambda socket, pid: self._listen_to(Connection(loop, socket, pid, None)),
        )
        if plan["size"] > 1 and plan["pmi"] != "none":
            loop.after(_FIRST_LOOK_SECONDS, lambda: self._check_environments(_FIRST_LOOK_SECONDS))

    def close(self) -> None:
        """Take no more callers, or a job that spawns again and again would run out of files."""
        sockets.close(self._loop, self._listener)
        sockets.close(self._loop, self._port_listener)

    def adopt(self, fd: int, rank: LocalRank, pid: int) -> None:
        """Serve PMI-1 to a process of a rank: the far end of its PMI_FD, or a call to PMI_PORT."""
        self._listen_to(Connection(self._loop, _socket.socket(fileno=fd), pid, rank))

    def finish_fence(self, values: Mapping[str, str], held_back: int) -> None:
        for rank in self.ranks.values():
            rank.mark("exchanged")
        if self._pmi_port and self._pmi_port.pmix.in_fence:
            self._pmi_port.pmix.finish_fence(values)
        else:
            self._store.finish_fence(values, held_back)

    def finish_own_fence(self) -> None:
        """A world that is all on this host can pass a fence without the head."""
        if len(self.ranks) == self._plan["size"] and self._store.all_in_fence():
            self._store.finish_fence({})

    def catch_up(self, rank: LocalRank) -> None:
        """Hear a rank's last request, which may be an abort, before its exit is reported."""
        if connection := self._holders.get(rank):
            self._read(connection)
        if self._notices and self._recovery:
            self._notices.drop(rank.number)
            self._recovery.exited(rank.number)

    def pass_on(self, news: News) -> None:
        for number in self._notices.pass_on(news) if self._notices else ():
            if rank := self.ranks.get(number):
                connection = self._holders.get(rank)
                self._store.excuse(connection.outbox.write if connection else None)

    def _check_environments(self, age: float) -> None:
        if absent := [rank for rank in self.ranks.values() if not (rank.holder or rank.exited)]:
            from rte.launcher.daemon import lost_environment

            if lost_environment.any_in(rank.pid for rank in absent if rank.pid):
                self._link.send(messages.Notice(lost_environment.NOTICE))
            else:
                self._loop.after(age, lambda: self._check_environments(2 * age))

    def _open_pmi_port(self) -> PmiPort:
        from rte.launcher.daemon.pmi_port import PmiPort

        if not self._pmi_port:
            self._pmi_port = PmiPort(self._loop, self._link, self._world, self.adopt)
        return self._pmi_port

    def _listen_to(self, connection: Connection) -> None:
        self._loop.on_readable(connection.socket.fileno(), lambda: self._read(connection))
        self._read(connection)

    def _read(self, connection: Connection) -> None:
        if connection.socket.fileno() < 0:
            return
        try:
            data, fds = sockets.receive(connection.socket)
        except BlockingIOError:
            return
        connection.fds += fds
        connection.received += data
        if not data or len(connection.received) > _LONGEST_LINE:
            self._close(connection)
        elif b"\n" in data:
            *lines, connection.received = connection.received.split(b"\n")
            for line in lines:
                if connection.socket.fileno() >= 0:
                    self._serve(connection, pmi_wire.decode(bytes(line)))

    def _close(self, connection: Connection) -> None:
        if self.debug_sessions:
            self.debug_sessions.close(connection)
        connection.outbox.abandon()
        sockets.close(self._loop, connection.socket)
        for fd in connection.fds:
            os.close(fd)
        if connection.rank and self._holders.get(connection.rank) is connection:
            self._world.left(connection.rank)

    def _serve(self, connection: Connection, request: dict[str, str]) -> None:
        if connection.rank:
            self._serve_pmi(connection, connection.rank, request)
            return
        try:
            rank = self.ranks[int(request["rank"])]
            rank.vacate()
            handle = {
                "rte_claim": self._claim,
                "rte_attach": self._attach,
                "rte_raised": self._raised,
                "rte_awaits": self._awaits,
                "rte_notice": self._notice,
                "rte_debug": self._debug,
                "rte_await_stall": self._forward,
                "rte_test_failed": self._forward,
            }[request["cmd"]]
            handle(connection, rank, request)
        except (KeyError, ValueError):
            reason = "PMI_RANK names no rank of this host, or the request is not understood"
            connection.reply("rte_refused", rc=-1, msg=pmi_wire.escape(reason))

    def _serve_pmi(self, connection: Connection, rank: LocalRank, request: dict[str, str]) -> None:
        cmd = request.get("cmd")
        if cmd == "init" and request.get("pmi_version") != "1":
            self._world.refuse(rank, "speaks PMI-2, which rte does not", "Link it without libpmi2.")
            return
        if cmd == "init":
            is_ours = self._holders.get(rank) is connection  # it has claimed the rank first
            if not is_ours and (objection := self._world.objection_to(MPICH)):
                self._world.refuse(rank, *objection)
                return
            rank.vacate()
            rank.finalized = False
            if not rank.holder:
                from rte.launcher.daemon import scratch

                scratch.of_world(self._plan["name"])
                self._join(connection, rank, MPICH)
        elif cmd in ("put", "barrier_in"):
            rank.mark("contact")
        elif cmd == "finalize":
            rank.finalized = True

        if cmd == "abort":
            rank.aborted = True
            if rank.page is None:  # MPICH 5 returns from Abort, and counts on being killed at once
                processes.signal_group(rank.pid, signal.SIGSTOP)
            self._link.send(messages.Aborted(rank.id, request))
        elif cmd == "rte_trace" and len(connection.fds) >= 2:
            stacks, records = connection.fds.pop(), connection.fds.pop()
            self._place_trace(connection, rank, records, stacks)
        elif cmd == "rte_listen" and self._notices and self._recovery and connection.fds:
            self._recovery.next_program()
            self._notices.listen(rank.number, connection.fds.pop())
            connection.reply("rte_listen_result", rc=0)
        elif cmd == "rte_ready":
            self._link.send(messages.Ready(rank.id))
            connection.reply("rte_ready_result", rc=0)
        elif cmd == "rte_revoke" and self._recovery:
            self._recovery.revoke(rank, request)
        elif cmd == "rte_agree" and self._recovery:
            self._recovery.agree(rank, request)
        elif cmd == "initack":  # how a caller at PMI_PORT learns who it is
            connection.reply("initack")
            for field, value in (("size", self._plan["size"]), ("rank", rank.number), ("debug", 0)):
                connection.reply("set", **{field: value})
        elif cmd in _FOR_THE_HEAD:
            self._forward(connection, rank, request)
        elif cmd is not None:
            self._store.serve(request, rank.app, connection.outbox.write)
        elif "endcmd" in request:  # the last line of PMI-1's own spawn, which we do not serve
            self._world.refuse_spawn()
            connection.reply("spawn_result", rc=-1, msg="not_supported")

    def _forward(self, connection: Connection, rank: LocalRank, request: dict[str, str]) -> None:
        def answer(line: str | None) -> None:
            connection.outbox.write((line or "").encode())

        self._link.call(messages.Request(rank.id, request), answer)

    def _debug(self, connection: Connection, rank: LocalRank, request: dict[str, str]) -> None:
        from rte.launcher.daemon.debug_sessions import DebugSessions

        sessions = self.debug_sessions = self.debug_sessions or DebugSessions(self._link)
        sessions.forward(connection, rank, connection.pid, request["request"], connection.reply)

    def _place_trace(
        self, connection: Connection, rank: LocalRank, records: int, stacks: int
    ) -> None:
        def answer(place: Mapping[str, str] | None) -> None:
            if place and "collected" in place:
                self._traces().add(rank.id, records, stacks)
            else:
                os.close(records)
                os.close(stacks)
            fields = {name: os.fsencode(value).hex() for name, value in (place or {}).items()}
            connection.reply("rte_trace_result", rc=0, **fields)

        self._link.call(messages.AskTracePlace(rank.id), answer)

    def _join(self, connection: Connection, rank: LocalRank, mpi: str) -> None:
        connection.rank = rank
        self._holders[rank] = connection
        self._world.join(rank, connection.pid, mpi)

    def _claim(self, connection: Connection, rank: LocalRank, _: object) -> None:
        if not rank.holder:
            self._join(connection, rank, RTE)
            if self._notices:
                self._notices.expect(rank.number)
            rank.page = connection.fds.pop() if connection.fds else None
            connection.reply(
                "rte_claim_result", rc=0, role="rank", recovers=int(bool(self._notices))
            )
            self._unclaimed -= connection.pid == rank.pid
            if not self._unclaimed:
                sockets.close(self._loop, self._port_listener)
        elif rank.holder_started(connection.pid):
            connection.reply("rte_claim_result", rc=0, role="singleton")
        elif not processes.signal_process(rank.holder, 0):  # it has failed
            if self._plan["size"] > 1:
                self._world.check_vanished(rank)  # the caller waits while the job ends
            else:
                rank.finalized = True
                rank.vacate()
                self._claim(connection, rank, None)
        else:
            remedy = "Run a wrapper's programs in turn, or set RTE_SINGLETON=1 for this one"
            if connection.pid == rank.holder:
                remedy = "It did so with another MPI library; --mpi system lets mpi4py use that one"
            reason = (
                f"process {rank.holder} has already joined the job as rank {rank.number}, and "
                f"still runs. {remedy}"
            )
            connection.reply("rte_claim_result", rc=-1, msg=pmi_wire.escape(reason))

    def _attach(self, connection: Connection, rank: LocalRank, request: dict[str, str]) -> None:
        attached = sum(interpreter.open for interpreter in rank.interpreters.values())
        wanted = bool(connection.fds) and not rank.holder and attached < _MOST_INTERPRETERS
        stdout = rank.files.get("stdout", "")
        connection.reply("rte_attach_result", rc=0, stdout=stdout, dumps=int(wanted))
        if wanted:
            fd = connection.socket.detach()
            interpreter = Interpreter(fd, connection.fds.pop(), request["layout"])
            rank.interpreters[connection.pid] = interpreter
            self._loop.on_readable(fd, lambda: self._read_crash(interpreter))

    def _read_crash(self, interpreter: Interpreter) -> None:
        interpreter.read()
        if not interpreter.open:
            self._loop.on_readable(interpreter.fd, None)
            interpreter.close()

    def _awaits(self, connection: Connection, rank: LocalRank, request: dict[str, str]) -> None:
        if connection.pid == rank.python():
            status = int(request["status"]) if rank.fails_with(connection.pid) else 0
            rank.failing = bool(status)
            what = pmi_wire.unescape(request["what"])
            self._link.send(messages.Awaits(rank.id, what, status))
        connection.reply("rte_awaits_result", rc=0)

    def _notice(self, connection: Connection, _: LocalRank, request: dict[str, str]) -> None:
        self._link.send(messages.Notice(pmi_wire.unescape(request["text"])))
        connection.reply("rte_notice_result", rc=0)

    def _raised(self, connection: Connection, rank: LocalRank, request: dict[str, str]) -> None:
        holds, fatal = connection.pid == rank.holder, rank.fails_with(connection.pid)
        ours = request["stderr"] == rank.files.get("stderr", rank.files.get("stdout"))
        shown = ours and (fatal or holds or not rank.holder)
        if fatal or shown:
            kind, text = pmi_wire.unescape(request["kind"]), pmi_wire.unescape(request["text"])
            rank.raised |= fatal
            self._link.send(messages.Raised(rank.id, kind, text, fatal))
        connection.reply("rte_raised_result", rc=0, shown=int(shown))
