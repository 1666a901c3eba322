"""The ranks' requests that only the head can serve: names and Spawn."""

from __future__ import annotations

from rte.protocol.pmi_head import Names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rte.base.model import Allocation
    from rte.launcher.head.job import Job
    from rte.launcher.head.world import JobRank
    from rte.protocol.messages import Request


class Requests:
    def __init__(self, job: Job, allocation: Allocation) -> None:
        self._job = job
        self._allocation = allocation
        self._names = Names()

    def serve(self, rank: JobRank, call: Request) -> None:
        if call.request["cmd"] != "rte_spawn":
            call.answer(self._names.serve(call.request).decode())
        elif not self._job.state.stopped_at:
            from rte.launcher.head import spawn

            spawn.serve(rank, call, self._job, self._allocation)
