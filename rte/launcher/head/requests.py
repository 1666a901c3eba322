"""The ranks' requests that only the head can serve: names, Spawn, and those of a test run."""

from __future__ import annotations

from functools import cached_property

from rte.protocol.pmi_head import Names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rte.base.model import Allocation, JobSpec
    from rte.launcher.head.hosts import Hosts
    from rte.launcher.head.job import Job
    from rte.launcher.head.stalls import Stalls
    from rte.launcher.head.world import JobRank
    from rte.protocol.messages import Request


class Requests:
    def __init__(self, spec: JobSpec, job: Job, hosts: Hosts, allocation: Allocation) -> None:
        self._spec = spec
        self._job = job
        self._hosts = hosts
        self._allocation = allocation
        self._names = Names()

    def serve(self, rank: JobRank, call: Request) -> None:
        if call.request["cmd"] in ("rte_await_stall", "rte_test_failed"):
            self._stalls.serve(rank, call)
        elif call.request["cmd"] != "rte_spawn":
            call.answer(self._names.serve(call.request).decode())
        elif not self._job.state.stopped_at:
            from rte.launcher.head import spawn

            spawn.serve(rank, call, self._job, self._allocation)

    @cached_property
    def _stalls(self) -> Stalls:
        from rte.launcher.head.stalls import Stalls

        return Stalls(self._spec, self._job.state, self._hosts)
