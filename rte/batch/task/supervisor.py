"""Run a command within a time limit, say how it ended, and leave nothing of it behind."""

from __future__ import annotations

import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

from rte.base import linux, param_sources, processes
from rte.base.errors import RteError
from rte.base.loop import Loop
from rte.base.params import Params
from rte.base.processes import signal_name
from rte.batch.model import COMPLETED, FAILED, LOST, TIMEOUT, Outcome
from rte.batch.reports import Reports, headline
from rte.batch.task.program import NOT_FOUND, NOT_RUNNABLE

SPARE_SECONDS = 2.0  # beyond kill_grace, so that an mpirun can kill its own ranks first
_LINGER_SECONDS = 1.0  # for what a finished script left running, such as a `tee`


class Supervisor:
    """It takes over this process's signals and children."""

    def __init__(self) -> None:
        self.loop = Loop()
        self.reports = Reports()
        self.stopped: Outcome | None = None  # once set, it outranks how the command exited
        self.told_to_stop: Outcome | None = None  # even if the command had ended by then
        self.child: subprocess.Popen[bytes] | None = None
        self._grace = 0.0  # by the command's variables
        self._deadline = float("inf")
        self._children_left = False
        linux.adopt_orphans()
        self.loop.on_signal(signal.SIGCHLD, self._reap)
        for number in processes.ENDINGS:
            lost = Outcome.imposed(LOST, f"it was ended from outside, by {signal_name(number)}")
            self.loop.on_signal(number, partial(self.stop, lost))
        for number in processes.WARNINGS:  # as from sbatch's --signal=B:USR1
            self.loop.on_signal(number, partial(self._forward, number))
        self.loop.every(1.0, self.reports.poll)

    @property
    def grace(self) -> float:
        """The seconds that `stop` allows: the most that the job, or any mpirun in it, asks for."""
        return max(self._grace, self.reports.grace()) + SPARE_SECONDS

    def limit(self, seconds: float | None) -> None:
        if seconds:
            cause = f"it reached its time limit of {timedelta(seconds=round(seconds))}"
            self.loop.after(seconds, partial(self.stop, Outcome.imposed(TIMEOUT, cause)))

    def run(self, argv: Sequence[str], env: Mapping[str, str], **streams: Any) -> Outcome:
        """`streams` go to Popen."""
        self._grace, self._deadline = kill_grace(env), float("inf")
        env = {**env, **self.reports.variables}
        try:
            self.child = child = subprocess.Popen(argv, env=env, process_group=0, **streams)
        except OSError as error:
            status = NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_RUNNABLE
            return Outcome(FAILED, status, f"{argv[0]} could not be run: {error.strerror}")
        self._children_left = True
        self._wait()
        if self._children_left and not self.stopped and self.reports.pids():
            self._terminate(child.pid)  # the script has ended, and left an mpirun running
            self._wait()
        processes.kill_descendants(self._exited)
        self.child = None
        outcome = self.stopped or self._judge(child.returncode)
        cpu_seconds, peak_memory = self.reports.usage()
        return outcome.replace(cpu_seconds=cpu_seconds, peak_memory=peak_memory)

    def stop(self, why: Outcome) -> None:
        self.told_to_stop = self.told_to_stop or why
        if self.child and self.child.returncode is None and not self.stopped:
            self.stopped = why
            self._terminate(self.child.pid)

    def _terminate(self, group: int) -> None:
        """A wrapper such as `timeout` takes an mpirun out of the group, but not out of the job."""
        self._wait_at_most(self.grace)
        outside = set(self.reports.pids()) - {pid for pid, _ in processes.members([group])}
        for target in (-group, *outside):
            for number in (signal.SIGTERM, signal.SIGCONT):
                processes.signal_process(target, number)

    def _wait(self) -> None:
        self.loop.run_until(lambda: not self._children_left or time.monotonic() > self._deadline)

    def _judge(self, code: int | None) -> Outcome:
        if not code:
            return Outcome(COMPLETED, 0)
        status = 128 - code if code < 0 else code
        cause = headline(self.reports.cause(status)) or f"it {processes.ending(code)}"
        return Outcome(FAILED, status, cause)

    def _wait_at_most(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        self.loop.after(seconds, lambda: None)

    def _forward(self, number: int) -> None:
        if self.child:
            processes.signal_process(self.child.pid, number)

    def _reap(self) -> None:
        self._children_left = processes.reap(self._exited)

    def _exited(self, pid: int, code: int) -> None:
        if self.child and pid == self.child.pid:
            self.child.returncode = code
            if not self.stopped:
                self._wait_at_most(_LINGER_SECONDS)


def kill_grace(env: Mapping[str, str]) -> float:
    with suppress(RteError):  # mpirun will say what is wrong with the parameters
        return param_sources.load(env=env).number("kill_grace")
    return Params().number("kill_grace")
