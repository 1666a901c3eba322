"""Start daemons with ``srun``, as a step of the Slurm job that mpirun runs in.

`request` words the step for the version of Slurm at hand, `step` runs srun, `callers` takes the
calls that come back, and `task` is the process that Slurm starts on each host.
"""

from __future__ import annotations

import secrets
import socket
from collections.abc import Sequence

from rte.base.errors import RteError, UsageError
from rte.base.model import Node
from rte.base.params import Params
from rte.base.text import shell_words
from rte.launcher.pls.failure import HostFailure, timed_out
from rte.launcher.pls.handshake import Handshake
from rte.launcher.pls.link import Carrier
from rte.launcher.pls.slurm import request
from rte.launcher.pls.slurm.callers import Callers
from rte.launcher.pls.slurm.step import TRY_SRUN, Step


class Srun:
    def __init__(self, handshake: Handshake, params: Params) -> None:
        self.secret = secrets.token_hex(16)
        self.ports: range | None = None  # those on which a firewall lets hosts be called
        self._handshake = handshake
        self._params = params
        self._steps: list[Step] = []
        self._step_of: dict[str, Step] = {}

    def prepare(self, nodes: Sequence[Node], timeout: float) -> None:
        params = self._params
        grace = params.number("kill_grace") if "kill_grace" in params.settings else None
        try:
            extra = shell_words(params.text("plm_slurm_args"))
        except UsageError as error:
            raise UsageError(f"plm_slurm_args: {error}", "Quote it as for a shell.") from None
        if params.recovers:
            extra = ["--no-kill", *extra]  # or Slurm ends the step when one of its nodes fails
        if not all(node.local for node in nodes):
            self.ports = request.open_ports(timeout)
        for node in nodes:
            if node.name in self._step_of:
                self.forget(node.name)
        for options, group in request.steps(nodes, timeout).items():
            try:
                callers = Callers([node.name for node in group], self.secret, self.ports, timeout)
                step = Step(self._handshake, group, [*options, *extra], callers, self.secret, grace)
            except OSError as error:
                raise RteError(
                    f"srun could not be run: {error.strerror}.",
                    remedy="Put Slurm's commands on PATH, or pass --mca plm ssh.",
                ) from None
            self._steps.append(step)
            self._step_of |= dict.fromkeys(step.tasks, step)

    def connect(self, node: Node, timeout: float) -> tuple[socket.socket, Carrier]:
        step = self._step_of[node.name]
        task = step.tasks[node.name]
        step.direct([node.name], None)
        arrival = step.callers.wait_for(node.name, timeout)
        step.forget(node.name)
        if arrival is None:
            printed = task.output.decode(errors="replace") or step.complaints
            raise timed_out("srun's task did not call back", timeout, TRY_SRUN, printed)
        if isinstance(arrival, HostFailure):
            raise arrival
        return arrival, task

    def direct(self, names: Sequence[str], parent: tuple[str, int]) -> None:
        """Have some hosts call their parent in a tree, and not the head."""
        for step in {self._step_of[name] for name in names}:
            step.direct(names, parent)

    def forget(self, name: str) -> None:
        self._step_of[name].forget(name)

    def close(self, deadline: float) -> None:
        for step in self._steps:
            step.close(deadline)
