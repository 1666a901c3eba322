"""Where programs of other MPIs reach their daemon: a loopback port, for PMI-1 and PMIx alike.

A port works behind any wrapper, even one that closes descriptors. But any user can call it, so a
caller is served only if it is a process of one of the ranks, and only as that rank.
"""

import _socket
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import psutil

from rte.base import processes
from rte.base.loop import Loop
from rte.launcher.daemon.local_world import MPICH, OPEN_MPI, LocalWorld
from rte.launcher.daemon.pmix_link import PmixLink
from rte.launcher.daemon.rank import LocalRank
from rte.protocol.link import LinkEnd


class PmiPort:
    """`serve_pmi1` takes over the descriptor of a PMI-1 caller, with its rank and its pid."""

    def __init__(
        self,
        loop: Loop,
        head: LinkEnd,
        world: LocalWorld,
        serve_pmi1: Callable[[int, LocalRank, int], object],
    ) -> None:
        self.pmix = PmixLink(loop, head, world)
        self._loop = loop
        self._world = world
        self._serve_pmi1 = serve_pmi1
        self._only_pmix = world.plan["pmi"] == "pmix"
        self._ungreeted: dict[socket.socket, tuple[str, int]] = {}  # each caller's address
        self._owners: dict[socket.socket, int | None] = {}  # the pids of some of those
        self._refused: list[socket.socket] = []  # held open, or they would run on alone

    def accept(self, listener: _socket.socket) -> None:
        with suppress(BlockingIOError, ConnectionError):
            while True:
                fd, address = listener._accept()  # type: ignore[attr-defined]
                self._ungreeted[caller := socket.socket(fileno=fd)] = address
                self._loop.on_readable(fd, partial(self._greet, caller))

    def _greet(self, caller: socket.socket) -> None:
        self._loop.on_readable(caller.fileno(), None)
        opening = b""
        with suppress(OSError):
            opening = caller.recv(4, socket.MSG_PEEK)
        pid = self._owner(caller) if opening else None
        del self._ungreeted[caller]
        rank = self._rank_of(pid) if pid else None
        if rank:
            rank.vacate()
        if not (pid and rank) or (rank.holder and rank.holder_started(pid)):
            caller.close()
        elif refusal := self._refusal(rank, pid, mpi := MPICH if opening == b"cmd=" else OPEN_MPI):
            self._refused.append(caller)
            self._world.refuse(rank, *refusal)
        elif mpi == MPICH:
            caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._serve_pmi1(caller.detach(), rank, pid)
        else:
            self._world.join(rank, pid, mpi)
            self.pmix.serve(caller, rank)

    def _refusal(self, rank: LocalRank, pid: int, mpi: str) -> tuple[str, str] | None:
        if mpi == MPICH and self._only_pmix:
            return "speaks PMI-1, but --pmi pmix does not serve that", "Leave out --pmi."
        if rank.holder not in (0, pid):
            return (
                f"has started a second MPI program, but process {rank.holder} holds that rank "
                "and has not both finalized and ended",
                "Run a wrapper's programs in turn, and have each call Finalize.",
            )
        return self._world.objection_to(mpi)

    def _owner(self, caller: socket.socket) -> int | None:
        """One look at the host's sockets serves all who wait, and none who call later."""
        if caller not in self._owners:
            ours = caller.getsockname()
            calls = psutil.net_connections("tcp4")
            pids = {tuple(call.laddr): call.pid for call in calls if call.raddr == ours}
            self._owners = {each: pids.get(address) for each, address in self._ungreeted.items()}
        return self._owners.pop(caller)

    def _rank_of(self, pid: int) -> LocalRank | None:
        lineage = {pid, *processes.ancestors(pid)}
        with suppress(ProcessLookupError):
            lineage.add(os.getpgid(pid))  # an orphan keeps its group
        return next((rank for rank in self._world.ranks.values() if rank.pid in lineage), None)
