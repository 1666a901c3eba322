"""Run a command within its memory, say how it ended, and leave nothing of it behind."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from rte.base import linux, memory, param_sources, processes
from rte.base.errors import RteError
from rte.base.loop import Loop
from rte.base.params import Params
from rte.base.processes import signal_name
from rte.batch.model import CANCELLED, COMPLETED, FAILED, LOST, REQUEUED, Outcome
from rte.batch.reports import Reports, headline
from rte.batch.task.cgroup import Cgroup
from rte.batch.task.program import NOT_FOUND, NOT_RUNNABLE

SPARE_SECONDS = 2.0  # beyond kill_grace, so that an mpirun can kill its own ranks first
_LINGER_SECONDS = 1.0  # for what a finished script left running, such as a `tee`
_REQUESTED = {
    "cancel": Outcome.imposed(CANCELLED, "it cancelled itself"),
    "requeue": Outcome(REQUEUED, 0, "it asked to be requeued"),
}


class Delegate(Protocol):
    """What runs the command in a supervisor's place."""

    def stop(self, why: Outcome) -> None: ...
    def warn(self, number: int, ranks_only: bool) -> None: ...


class Supervisor:
    """It takes over this process's signals and children."""

    def __init__(self) -> None:
        self.loop = Loop()
        self.reports = Reports()
        self.stopped: Outcome | None = None  # once set, it outranks how the command exited
        self.told_to_stop: Outcome | None = None  # even if the command had ended by then
        self.child: subprocess.Popen[bytes] | None = None
        self.delegate: Delegate | None = None
        self._grace = 0.0  # by the command's variables
        self._deadline = float("inf")
        self._children_left = False
        linux.adopt_orphans()
        self.loop.on_signal(signal.SIGCHLD, self._reap)
        for number in processes.ENDINGS:
            lost = Outcome.imposed(LOST, f"it was ended from outside, by {signal_name(number)}")
            self.loop.on_signal(number, partial(self.stop, lost))
        for number in processes.WARNINGS:  # as from sbatch's --signal=B:USR1
            self.loop.on_signal(number, partial(self.warn, number))
        self.loop.every(1.0, self._serve_requests)

    @property
    def grace(self) -> float:
        """The seconds that `stop` allows: the most that the job, or any mpirun in it, asks for."""
        return max(self._grace, self.reports.grace()) + SPARE_SECONDS

    def run(
        self, argv: Sequence[str], env: Mapping[str, str], most_memory: int = 0, **streams: Any
    ) -> Outcome:
        """`streams` go to Popen."""
        if self.told_to_stop:
            return self.told_to_stop
        if not most_memory:
            return self._run(argv, env, streams)
        excess = Outcome(
            FAILED, 128 + signal.SIGKILL, memory.excess(most_memory, os.uname().nodename)
        )
        memory.watch(self.loop, most_memory, partial(self._kill, excess))
        if (cgroup := Cgroup.create(most_memory)) is None:
            return self._run(argv, env, streams)
        try:
            outcome = self._run(argv, env, streams | {"preexec_fn": cgroup.join})
            if cgroup.has_overflowed():
                self.stopped = excess
                return outcome.replace(state=FAILED, status=excess.status, cause=excess.cause)
            return outcome
        finally:
            cgroup.remove()

    def _run(self, argv: Sequence[str], env: Mapping[str, str], streams: dict[str, Any]) -> Outcome:
        self.stopped = None
        self._grace, self._deadline = kill_grace(env), float("inf")
        env = {**env, **self.reports.variables}
        env["RTE_JOB_SUPERVISOR"] = env["RTE_SUPERVISOR"]  # which an `rte.run` in the job replaces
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
        for request in self.reports.take_requests():  # a script's last line may have made one
            self.stopped = self.stopped or _REQUESTED.get(request["request"])
        outcome = self.stopped or self._judge(child.returncode)
        cpu_seconds, peak_memory = self.reports.usage()
        return outcome.replace(cpu_seconds=cpu_seconds, peak_memory=peak_memory)

    def stop(self, why: Outcome) -> None:
        self.told_to_stop = self.told_to_stop or why
        if self.delegate:
            self.delegate.stop(why)
        elif self.child and self.child.returncode is None and not self.stopped:
            self.stopped = why
            self._terminate(self.child.pid)

    def warn(self, number: int, ranks_only: bool = False) -> None:
        """A script with no trap for a signal would die of it, so then it is for what that runs."""
        if self.delegate:
            self.delegate.warn(number, ranks_only)
        elif (child := self.child) and child.returncode is None:
            if not ranks_only and processes.catches(child.pid, number):
                pids = [child.pid]
            elif not (pids := self.reports.pids()) and not ranks_only:
                group = (pid for pid, _ in processes.members([child.pid]))
                pids = [pid for pid in group if processes.catches(pid, number)] or [child.pid]
            for pid in pids:
                processes.signal_process(pid, number)

    def _serve_requests(self) -> None:
        for request in self.reports.take_requests():
            if outcome := _REQUESTED.get(request["request"]):
                self.stop(outcome)
                self.stopped = self.stopped or outcome  # even if the script has just ended
            else:
                self.warn(request["number"], request["ranks_only"])

    def _kill(self, why: Outcome) -> None:
        if self.child and self._children_left:
            self.stopped = self.stopped or why
            processes.kill_descendants(self._exited)
            self._children_left = False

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
        cause, lost = self.reports.lost_hosts()
        if lost:
            return Outcome.imposed(LOST, headline(cause)).replace(down=lost)
        status = 128 - code if code < 0 else code
        cause = headline(self.reports.cause(status)) or f"it {processes.ending(code)}"
        return Outcome(FAILED, status, cause)

    def _wait_at_most(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        self.loop.after(seconds, lambda: None)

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
