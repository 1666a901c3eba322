"""A daemon in a step of Slurm, where one signal may come to a rank by three ways.

Slurm always signals the step's task, `rte.launcher.pls.slurm.task`, which tells the daemon. At some
sites it signals every other process too, and so the ranks; then the daemon gets it as well. And
Slurm may signal mpirun, which passes it on. A rank is to hear it once.
"""

from __future__ import annotations

import os
import signal
import time
from collections import deque
from functools import partial

from rte.base.processes import ENDINGS, WARNINGS
from rte.launcher.daemon.service import Daemon
from rte.protocol.messages import Signalled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rte.launcher.daemon.fork_server_client import ForkServerClient

_HEARD = {
    *(*ENDINGS, *WARNINGS, signal.SIGVTALRM, signal.SIGPROF, signal.SIGWINCH),
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
}
_ROUND_SECONDS = 0.2  # for Slurm to signal all the processes of a step
_SPREAD_SECONDS = 1.0  # for one signal to reach every step and host
_NEVER = float("-inf")


class StepDaemon(Daemon):
    def __init__(
        self, read_fd: int, write_fd: int, guardian_ended: int, early: ForkServerClient | None
    ) -> None:
        task_fd, grace = os.environ.pop("RTE_SLURM_TASK").split()
        self._grace = float(grace)  # unless the user has set one, Slurm ends it with SIGKILL
        self._spared_until: float | None = None
        self._ending = False  # Slurm has told the ranks to end
        self._came_to_task: dict[int, float] = {}  # when each signal last did
        self._came_to_ranks: dict[int, float] = {}  # straight from Slurm, or to end them
        self._from_mpirun: deque[tuple[int, float]] = deque()  # held until Slurm's own is due
        self._unmatched: list[tuple[int, float]] = []  # Slurm's, which mpirun may have got too
        super().__init__(read_fd, write_fd, guardian_ended, early)
        self._loop.on_readable(int(task_fd), partial(self._read_task, int(task_fd)))
        for number in _HEARD:
            self._loop.on_signal(number, partial(self._signalled, number))

    def _is_over(self) -> bool:
        """When a batch script dies of SIGTERM, Slurm kills mpirun, perhaps before it signals us."""
        if not self._link.open:
            if self._spared_until is None:
                self._spare(_SPREAD_SECONDS)
            for forwarder in self._output.values():  # to nobody, but the ranks must not block
                forwarder.grant(1 << 30)
            for server in self._servers.values():  # nor wait in Finalize
                server.finish_own_fence()
        spared = self._running and time.monotonic() < (self._spared_until or _NEVER)
        return not spared and super()._is_over()

    def _spare(self, seconds: float) -> None:
        self._spared_until = time.monotonic() + seconds
        self._loop.after(seconds, lambda: None)

    def _read_task(self, fd: int) -> None:
        if not (numbers := os.read(fd, 4096)):
            self._loop.on_readable(fd, None)
            self._spare(0)
            self._link.close("its task was killed")
        for number in filter(_HEARD.__contains__, numbers):
            now = self._came_to_task[number] = time.monotonic()
            self._unmatched.append((number, now))
            self._loop.after(_ROUND_SECONDS, partial(self._pass_on, number, now))
            if number in ENDINGS and not self._ending:
                self._forward_held()
                self._ending = True
                self._spare(self._grace)
                self._link.send(Signalled(number, by_scheduler=True))

    def _signalled(self, number: int) -> None:
        def check_sender() -> None:
            if self._came_to_task.get(number, _NEVER) < now - _SPREAD_SECONDS:  # it was not Slurm
                self._link.send(Signalled(number))

        now = self._came_to_ranks[number] = time.monotonic()
        if number in ENDINGS:
            self._loop.after(_ROUND_SECONDS, check_sender)

    def _pass_on(self, number: int, came: float) -> None:
        if self._came_to_ranks.get(number, _NEVER) > came - _SPREAD_SECONDS:
            return
        if number in ENDINGS:  # at a time limit, Slurm sends SIGTERM twice
            self._came_to_ranks[number] = came
            self._groups.signal(number)
        else:
            super()._forward_signal(number)

    def _forward_signal(self, number: int) -> None:
        now = time.monotonic()
        self._from_mpirun.append((number, now))
        self._loop.after(_SPREAD_SECONDS, partial(self._forward_held, now))

    def _forward_held(self, came_by: float = float("inf")) -> None:
        """Each signal from Slurm stands for at most one from mpirun."""
        while self._from_mpirun and self._from_mpirun[0][1] <= came_by:
            number, came = self._from_mpirun.popleft()
            self._unmatched = [each for each in self._unmatched if each[1] > came - _SPREAD_SECONDS]
            if twin := next((each for each in self._unmatched if each[0] == number), None):
                self._unmatched.remove(twin)
            else:
                super()._forward_signal(number)

    def _stop(self, number: int, grace: float) -> None:
        had_held_back = bool(self._from_mpirun)
        self._forward_held()
        if had_held_back and number != signal.SIGKILL:
            # Of two signals that are pending together, a process may handle the later one first.
            self._loop.after(_ROUND_SECONDS, partial(self._stop, number, grace))
            return
        if number == signal.SIGKILL:
            self._spare(0)
        elif self._ending:
            number = 0
        else:
            self._came_to_ranks[number] = time.monotonic()
        super()._stop(number, grace)
