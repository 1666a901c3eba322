"""Warnings for the ways in which a simulation can stand still without being a deadlock."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import psutil

from rte.launcher.head import wording

if TYPE_CHECKING:
    from collections.abc import Callable

    from rte.base.loop import Loop
    from rte.launcher.head.state import JobState
    from rte.sim.sequencer.server import Server

_WHY = "In a simulation, the other ranks stand still until it waits or polls there."
_LOOKS_AT_WORK = 4

Idler = tuple[int, float, object]  # a rank, the simulated time, and the rank's CPU time


class StallWarnings:
    """Each is told once."""

    def __init__(
        self, server: Server, state: JobState, say: Callable[[str], object], patience: float
    ) -> None:
        self._server, self._state, self._say = server, state, say
        self._patience = patience
        self._idler: Idler | None = None
        self._turn: tuple[int | None, float] = None, 0
        self._looks_at_turn = 0
        self._posts = 0
        self._told: set[str] = set()

    def watch(self, loop: Loop) -> None:
        if self._patience:
            for check in (self._check_idle, self._check_busy, self._check_polls):
                loop.every(self._patience, check)

    def _check_idle(self) -> None:
        """Ranks take turns, so one that waits for another outside MPI waits for ever."""
        earlier, self._idler = self._idler, self._sleeper_whose_turn_it_is()
        if earlier and earlier == self._idler:
            self._tell(
                "idle",
                f"rank {earlier[0]} has been idle outside MPI for {self._patience:g} s. {_WHY}",
            )

    def _sleeper_whose_turn_it_is(self) -> Idler | None:
        with suppress(psutil.Error):
            if (rank := self._server.turn) is not None:
                process = psutil.Process(self._server.pids[rank])
                if process.status() == psutil.STATUS_SLEEPING:
                    return rank, self._server.sequencer.now, process.cpu_times()
        return None

    def _check_busy(self) -> None:
        """A loop that watches shared memory or a file looks just like long work."""
        earlier, self._turn = self._turn, (self._server.turn, self._server.sequencer.now)
        self._looks_at_turn = self._looks_at_turn + 1 if earlier == self._turn else 0
        if self._looks_at_turn == _LOOKS_AT_WORK and earlier[0] is not None and not self._told:
            seconds = _LOOKS_AT_WORK * self._patience
            self._tell("busy", f"rank {earlier[0]} has not waited in MPI for {seconds:g} s. {_WHY}")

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
        if kind not in self._told and not (self._state.stopped_at or self._state.debugging):
            self._told.add(kind)
            self._say(warning)
