"""Warnings for the ways in which a simulation can stand still without being a deadlock."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import psutil

from rte.head import wording

if TYPE_CHECKING:
    from rte.head.job import Job
    from rte.sim.server import Server

Idler = tuple[int, float, object]  # a rank, the simulated time, and the rank's CPU time


class Standstills:
    """Each is told once, when two looks in a row have found it."""

    def __init__(self, job: Job, server: Server) -> None:
        self._job, self._server = job, server
        self._patience = job.spec.params.number("init_warning")
        self._idler: Idler | None = None
        self._posts = 0
        self._told: set[str] = set()

    def watch(self) -> None:
        if self._patience:
            self._job.loop.every(self._patience, self._check_turn)
            self._job.loop.every(self._patience, self._check_polls)

    def _check_turn(self) -> None:
        """Ranks take turns, so one that waits for another outside MPI waits for ever."""
        earlier, self._idler = self._idler, self._sleeper_whose_turn_it_is()
        if earlier and earlier == self._idler:
            self._tell(
                "turn",
                f"rank {earlier[0]} has been idle outside MPI for {self._patience:g} s. "
                "In a simulation, the other ranks stand still until it calls MPI again.",
            )

    def _sleeper_whose_turn_it_is(self) -> Idler | None:
        with suppress(psutil.Error):
            if (rank := self._server.turn) is not None:
                process = psutil.Process(self._server.pids[rank])
                if process.status() == psutil.STATUS_SLEEPING:
                    return rank, self._server.sequencer.now, process.cpu_times()
        return None

    def _check_polls(self) -> None:
        """A deadlock in which some ranks poll never comes to rest."""
        sequencer = self._server.sequencer
        pollers, sequencer.polling_in_vain = sequencer.polling_in_vain, []
        earlier, self._posts = self._posts, sequencer.posts
        if pollers and earlier == self._posts:
            self._tell(
                "polls",
                f"possible deadlock: for {self._patience:g} s no message has been on its way, "
                f"and the only sign of life is the polling of {wording.numbered(pollers)}.",
            )

    def _tell(self, kind: str, warning: str) -> None:
        if kind not in self._told and not self._job.stopped_at:
            self._told.add(kind)
            self._job.output.say(warning)
