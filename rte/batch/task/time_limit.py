"""A task's time limit, and the early signal that warns of it."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import timedelta
from math import inf

from rte.batch.model import FAILED, TIMEOUT, EarlySignal, Outcome
from rte.batch.task.supervisor import Supervisor

_LOOK_SECONDS = 1.0


class TimeLimit:
    """It counts from now. `seconds` is asked again and again, since the limit may be updated."""

    def __init__(
        self, supervisor: Supervisor, seconds: Callable[[], float | None], early: EarlySignal | None
    ) -> None:
        self._supervisor = supervisor
        self._seconds = seconds
        self._early = early
        self._began = time.monotonic()
        self._warned = False
        supervisor.loop.after(0, self._look)

    def for_requeueing(self, outcome: Outcome) -> Outcome:
        """A task that fails after the warning has stopped for lack of time."""
        if outcome.state != FAILED or not self._warned:
            return outcome
        late = Outcome.imposed(TIMEOUT, "it stopped when it was warned of its time limit")
        return outcome.replace(state=late.state, status=late.status, cause=late.cause)

    def _look(self) -> None:
        limit = self._seconds() or inf
        if (pause := limit - (time.monotonic() - self._began)) <= 0:
            cause = f"it reached its time limit of {timedelta(seconds=round(limit))}"
            self._supervisor.stop(Outcome.imposed(TIMEOUT, cause))
            return
        if early := self._early:
            # At the very start, it would come before any handler.
            lead = early.seconds if early.seconds < limit else limit / 2
            if pause > lead:
                self._warned, pause = False, pause - lead
            elif not self._warned:
                self._warned = True
                self._supervisor.warn(early.number, early.ranks_only)
        self._supervisor.loop.after(min(pause, _LOOK_SECONDS), self._look)
