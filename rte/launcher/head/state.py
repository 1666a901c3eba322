"""What is known of a job. Only `rte.launcher.head.job` moves it from one phase to the next.

RUNNING   until every rank has exited, or something goes wrong
STOPPING  until every daemon has reaped its ranks, or is given up
DRAINING  until the last output has been written
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rte.launcher.head.causes import Cause
    from rte.launcher.head.world import JobRank, World

RUNNING, STOPPING, DRAINING = "running", "stopping", "draining"


class JobState:
    def __init__(self) -> None:
        self.phase = RUNNING
        self.stopped_at = 0.0  # when it left RUNNING
        self.stop_heard = False  # the ranks have been signalled
        self.worlds: list[World] = []
        self.ranks: list[JobRank] = []  # of all worlds, by id
        self.unreachable: set[str] = set()  # hosts where a Spawn could not start a daemon
        self.cause: Cause | None = None  # the first
        self.final = False  # whatever else went wrong, it must not be started again
        self.tolerated = 0  # the first bad status that was not allowed to end the job
        self.unanswered = 0  # that of a loss under ULFM, until some rank has ended well after all
        self.debugging = False  # the user is at a debugger's prompt, so the job must not end
        self.seconds_debugged = 0.0
        self.is_test_run = False  # the ranks run pytest together

    @property
    def status(self) -> int:
        return self.cause.status if self.cause else self.tolerated or self.unanswered
