"""One world's ranks on this host, and what the head is told as they join it and leave it."""

from __future__ import annotations

from rte.launcher.daemon.rank import LocalRank
from rte.protocol import messages

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rte.base.loop import Loop
    from rte.protocol.link import LinkEnd
    from rte.protocol.plan import Plan

RTE, MPICH, OPEN_MPI = "rte's runtime", "an MPI of the MPICH family", "Open MPI"

_EXIT_SECONDS = 2.0  # how long a wrapper may take to pass on its program's status


class LocalWorld:
    def __init__(self, loop: Loop, head: LinkEnd, plan: Plan) -> None:
        self.plan = plan
        self.ranks = {
            each["rank"]: LocalRank(plan["first_id"] + each["rank"], each["rank"], each["app"])
            for each in plan["ranks"]
        }
        self._loop = loop
        self._head = head

    def join(self, rank: LocalRank, pid: int, mpi: str) -> None:
        rank.mark("init")
        rank.holder, rank.finalized = pid, False
        self._head.send(messages.Joined(rank.id, mpi))

    def objection_to(self, mpi: str) -> tuple[str, str] | None:
        """Return the reason and the remedy, if this other MPI may not join."""
        if self.plan["mpi"] != "rte":
            return None
        return (
            f"is starting {mpi}, but the job is to run on rte's MPI",
            "Build the program with `rte cc`, or link it dynamically to MPICH. Or else pass "
            "--mpi system, and do without tools, checks and simulation.",
        )

    def left(self, rank: LocalRank) -> None:
        """The process that joined has hung up."""
        if not rank.finalized:
            self._loop.after(_EXIT_SECONDS, lambda: self.check_vanished(rank))

    def check_vanished(self, rank: LocalRank) -> None:
        """A wrapper may live on after its program has died."""
        if not rank.exited and (self.plan["recovers"] or not rank.raised):
            self._head.send(messages.Vanished(rank.id, rank.crash()))

    def refuse(self, rank: LocalRank, reason: str, remedy: str) -> None:
        """End the job, because a rank cannot join it."""
        self._head.send(messages.Unserved(rank.id, reason, remedy))

    def refuse_spawn(self) -> None:
        self._head.send(messages.Notice("MPI_Comm_spawn works only on rte's own runtime"))
