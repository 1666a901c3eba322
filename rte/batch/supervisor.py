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

from rte import param_sources
from rte.batch.model import COMPLETED, FAILED, LOST, TIMEOUT, Outcome
from rte.batch.program import NOT_FOUND, NOT_RUNNABLE
from rte.batch.reports import Reports, headline
from rte.daemon import processes
from rte.daemon.loop import Loop
from rte.errors import RteError
from rte.params import Params

SPARE_SECONDS = 2.0  # beyond kill_grace, so that an mpirun can kill its own ranks first
_LINGER_SECONDS = 1.0  # for what a finished script left running, such as a `tee`


class Supervisor:
    """It takes over this process's signals and children."""

    def __init__(self) -> None:
        self.loop = Loop()
        self.reports = Reports()
        self.stopped: Outcome | None = None  # once set, it outranks how the command exited
        self._child: subprocess.Popen[bytes] | None = None
        self._grace = 0.0
        self._deadline = float("inf")
        self._children_left = False
        processes.adopt_orphans()
        self.loop.on_signal(signal.SIGCHLD, self._reap)
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            lost = Outcome.imposed(LOST, f"it was ended from outside, by {number.name}")
            self.loop.on_signal(number, partial(self.stop, lost))
        for number in (signal.SIGUSR1, signal.SIGUSR2):  # as from sbatch's --signal=B:USR1
            self.loop.on_signal(number, partial(self._forward, number))
        self.loop.every(1.0, self.reports.poll)

    def limit(self, seconds: float | None) -> None:
        if seconds:
            cause = f"it reached its time limit of {timedelta(seconds=round(seconds))}"
            self.loop.after(seconds, partial(self.stop, Outcome.imposed(TIMEOUT, cause)))

    def run(self, argv: Sequence[str], env: Mapping[str, str], **streams: Any) -> Outcome:
        """`streams` go to Popen."""
        self._grace, self._deadline = kill_grace(env) + SPARE_SECONDS, float("inf")
        env = {**env, **self.reports.variables}
        try:
            self._child = child = subprocess.Popen(argv, env=env, process_group=0, **streams)
        except OSError as error:
            status = NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_RUNNABLE
            return Outcome(FAILED, status, f"{argv[0]} could not be run: {error.strerror}")
        self._children_left = True
        self.loop.run_until(lambda: not self._children_left or time.monotonic() > self._deadline)
        processes.kill_descendants(self._exited)
        self._child = None
        outcome = self.stopped or self._judge(child.returncode)
        cpu_seconds, peak_memory = self.reports.usage()
        return outcome.replace(cpu_seconds=cpu_seconds, peak_memory=peak_memory)

    def stop(self, why: Outcome) -> None:
        if self._child and self._child.returncode is None and not self.stopped:
            self.stopped = why
            for number in (signal.SIGTERM, signal.SIGCONT):
                processes.signal_group(self._child.pid, number)
            self._wait_at_most(self._grace)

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
        if self._child:
            processes.signal_process(self._child.pid, number)

    def _reap(self) -> None:
        self._children_left = processes.reap(self._exited)

    def _exited(self, pid: int, code: int) -> None:
        if self._child and pid == self._child.pid:
            self._child.returncode = code
            if not self.stopped:
                self._wait_at_most(_LINGER_SECONDS)


def kill_grace(env: Mapping[str, str]) -> float:
    with suppress(RteError):  # mpirun will say what is wrong with the parameters
        return param_sources.load(env=env).number("kill_grace")
    return Params().number("kill_grace")
