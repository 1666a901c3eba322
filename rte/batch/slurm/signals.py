"""How a task hears Slurm, and keeps a grace that is longer than Slurm's own.

The task is the batch shell to Slurm, so ``--signal=B:`` and ``scancel --batch`` come to it alone.
When Slurm ends a job it kills all of it after the site's KillWait, whatever kill_grace says. So a
task with a long grace stops itself: ahead of the time limit, or on a signal from ``rte cancel``.
"""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf

from rte.base import processes
from rte.base.params import Params
from rte.batch import options
from rte.batch.model import CANCELLED, LOST, TIMEOUT, Outcome
from rte.batch.slurm.environment import FOR_QUERIES
from rte.batch.task.supervisor import SPARE_SECONDS, Supervisor

CANCEL = int(signal.SIGRTMAX)
_PASSED_ON = (
    *(*processes.ENDINGS, *processes.WARNINGS, signal.SIGWINCH, signal.SIGVTALRM),
    *range(signal.SIGRTMIN, CANCEL),
)
_ANSWER_SECONDS = 5
_ASK_AGAIN_SECONDS = 600


class Signals:
    """`on_long_grace` is called once, if the job turns out to have one."""

    def __init__(self, supervisor: Supervisor, on_long_grace: Callable[[], object]) -> None:
        self.ending = False  # Slurm or the user ends it, so no further attempt may begin
        self._supervisor = supervisor
        self._on_long_grace = on_long_grace
        self._began = time.monotonic()
        self._limit: float | None = None  # the moment of Slurm's
        for number in _PASSED_ON:
            supervisor.loop.on_signal(number, partial(self._pass_on, number))
        cancelled = Outcome.imposed(CANCELLED, "it was cancelled")
        supervisor.loop.on_signal(CANCEL, partial(self._stop, cancelled))
        supervisor.loop.every(1.0, self._mind_limit)

    def _stop(self, why: Outcome) -> None:
        self.ending = True
        self._supervisor.stop(why)

    def _pass_on(self, number: int) -> None:
        if number in processes.ENDINGS:
            child = self._supervisor.child
            trapped = child and processes.catches(child.pid, number)
            self.ending = True
            if not trapped or _ask("%T") == "COMPLETING":  # or else it is only a warning
                name = processes.signal_name(number)
                self._stop(Outcome.imposed(LOST, f"it was ended from outside, by {name}"))
                return
        self._supervisor.warn(number)

    def _mind_limit(self) -> None:
        grace = self._supervisor.grace
        stopping = self.ending or self._supervisor.told_to_stop
        if stopping or grace <= Params().number("kill_grace") + SPARE_SECONDS:
            return
        if self._limit is None:
            self._on_long_grace()
        elif not self._is_near(self._limit, grace):
            return
        left = time_left()  # it may have been raised
        self._limit = time.monotonic() + (left if left < inf else grace + _ASK_AGAIN_SECONDS)
        if self._is_near(self._limit, grace):
            cause = "only its grace was left of its time limit"
            self._supervisor.stop(Outcome.imposed(TIMEOUT, cause))

    def _is_near(self, limit: float, grace: float) -> bool:
        """A grace never takes more than half of a job's time."""
        now = time.monotonic()
        return limit - now <= min(grace, now - self._began)


def own_id() -> str:
    env = os.environ
    if "SLURM_ARRAY_TASK_ID" in env:  # one task has the id of the whole array
        return f"{env['SLURM_ARRAY_JOB_ID']}_{env['SLURM_ARRAY_TASK_ID']}"
    return env["SLURM_JOB_ID"]


def time_left() -> float:
    with suppress(ValueError):  # it has no limit, or squeue did not answer
        return options.duration(_ask("%L"))
    return inf


def _ask(field: str) -> str:
    """Return what squeue says of this task, or nothing."""
    own = own_id()
    squeue = ["bash", "-c", f"{FOR_QUERIES}; exec squeue --noheader --jobs={own} --format={field}"]
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(squeue, capture_output=True, text=True, timeout=_ANSWER_SECONDS)
        return done.stdout.strip()
    return ""
