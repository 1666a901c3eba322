"""The ranks' requests that only the head can serve: names, Spawn, and a line for the debugger."""

from __future__ import annotations

from rte.launcher.head.prompts import Prompts
from rte.protocol import pmi_wire
from rte.protocol.pmi_head import Names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rte.base.loop import Loop
    from rte.base.model import Allocation
    from rte.launcher.head.job import Job
    from rte.launcher.head.stdin import Stdin
    from rte.launcher.head.world import JobRank
    from rte.protocol.messages import Request


class Requests:
    def __init__(self, loop: Loop, job: Job, stdin: Stdin, allocation: Allocation) -> None:
        self._job = job
        self._allocation = allocation
        self._names = Names()
        self._prompts = Prompts(loop, stdin)

    def serve(self, rank: JobRank, call: Request) -> None:
        if call.request["cmd"] == "rte_ask":
            self._prompts.ask(rank, pmi_wire.unescape(call.request["prompt"]), call.answer)
        elif call.request["cmd"] != "rte_spawn":
            call.answer(self._names.serve(call.request).decode())
        elif not self._job.state.stopped_at:
            from rte.launcher.head import spawn

            spawn.serve(rank, call, self._job, self._allocation)
