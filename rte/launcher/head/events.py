"""What a job tells its watchers."""

from __future__ import annotations

from rte.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any, TypeVar

    from rte.launcher.head.causes import Cause
    from rte.launcher.head.hosts import Host
    from rte.launcher.head.world import JobRank, World

    Event = TypeVar("Event", bound=Record)


class WorldPlanned(Record):
    """No daemon has heard of it yet, so a watcher that ends the job keeps it from starting."""

    world: World


class WorldReleased(Record):
    world: World


class InitExpected(Record):
    """From now on, someone waits for each of its ranks to call Init."""

    world: World


class ExitDelayed(Record):
    """The rank's program has ended with no fault, but Python waits for a thread or a process."""

    rank: JobRank


class RankFinished(Record):
    """It has exited, and does not count as lost."""

    rank: JobRank


class RankRaised(Record):
    rank: JobRank
    traceback: str
    is_news: bool  # it is neither the job's cause nor a consequence of that


class Faulted(Record):
    """The job is going to end by it, once no debugger is open."""

    cause: Cause


class RanksLost(Record):
    """They are gone, and the job goes on. A host may be lost with none."""

    ranks: Sequence[JobRank]
    cause: Cause


class HostLost(Record):
    host: Host


class PhaseChanged(Record):
    phase: str


class Events:
    """Watchers are called at once, in the order in which they were attached."""

    def __init__(self) -> None:
        self._watchers: dict[type[Record], list[Callable[[Any], object]]] = {}

    def on(self, kind: type[Event], watcher: Callable[[Event], object]) -> None:
        self._watchers.setdefault(kind, []).append(watcher)

    def emit(self, event: Record) -> None:
        for watcher in self._watchers.get(type(event), ()):
            watcher(event)
