"""How the ranks' pytests talk to each other: on a communicator that no test can see."""

from __future__ import annotations

import signal
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import pytest

from rte.mpi import api
from rte.mpi.base import pmi_session
from rte.mpi.coll import objects
from rte.mpi.context.state import CommState
from rte.mpi.dynamic import parents
from rte.mpi.environment import init
from rte.mpi.runtime import lifecycle
from rte.protocol import pmi_wire
from rte_pytest.interruption import Interruption

Value = TypeVar("Value")


@dataclass(frozen=True)
class _Leaving:
    reason: str
    status: int | None


class Ranks:
    def __init__(self, world: CommState) -> None:
        self.rank, self.size = world.rank, world.size
        self.interruption = Interruption()
        self.is_cut_off = False  # a signal is ending the job, so the others may never answer
        self._comm = world.shadow("pytest")
        self._comm.name = pmi_wire.TEST_START_COMM
        self._allgather(None)
        self._comm.name = pmi_wire.TEST_RUN_COMM

    def exchange(self, value: Value) -> list[Value]:
        """Return every rank's value. If one has left the test run, the others leave it too."""
        values = self._allgather(value)
        for rank, each in enumerate(values):
            if isinstance(each, _Leaving):
                self.recover()  # as it does
                pytest.exit(f"rank {rank}: {each.reason}", each.status)
        return values

    def leave(self, reason: str, status: int | None) -> None:
        """Wait until all have left the test run. After that, `exchange` works again."""
        leaving = _Leaving(reason, status)
        while not all(isinstance(each, _Leaving) for each in self._allgather(leaving)):
            self.recover()
        self.interruption.listen()

    def recover(self) -> None:
        """Keep what a failed test has left undone from the next. All ranks call this together."""
        from rte.mpi.environment import renewal

        renewal.renew_communicators()
        self.interruption.listen()

    def _allgather(self, value: object) -> list[Any]:
        self.interruption.is_allowed = False
        timer = signal.setitimer(signal.ITIMER_REAL, 0)  # pytest-timeout must not raise in here
        try:
            return objects.allgather(self._comm, value)
        finally:
            signal.setitimer(signal.ITIMER_REAL, *timer)


@cache
def join() -> Ranks | None:
    """Join as a session does, so the tests may call Init and Finalize themselves.

    None means that the job is not one whose ranks can all be relied on to run pytest.
    """
    init.start_runtime()
    if not pmi_session.registry or pmi_session.recovers or parents.comm or lifecycle.simulation:
        return None
    init.sessions.add(__name__)
    return Ranks(api.COMM_WORLD._state)


def is_alone() -> bool:
    return not pmi_session.registry
