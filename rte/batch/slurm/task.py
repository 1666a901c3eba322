"""The task runner under Slurm: the last line of the batch script."""

from __future__ import annotations

import base64
import json
import os
import subprocess
import sys
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from math import inf
from typing import Any

from rte.base.errors import RteError
from rte.batch import launch
from rte.batch.model import FAILED, LOST, NO_INDEX, REQUEUED, TIMEOUT, Need, Outcome, Request
from rte.batch.slurm import signals
from rte.batch.slurm.environment import FOR_QUERIES
from rte.batch.task import attempt, runfile
from rte.batch.task.program import Program
from rte.batch.task.supervisor import Supervisor
from rte.batch.task.time_limit import TimeLimit
from rte.launcher.rds import schedulers

VALUES = "SLURM_RTE_VALUES"  # of -x; even --export=NONE passes on a name that starts so
INPUT = 9  # the descriptor that has a Slurm script's --input, since the task comes by stdin
LIMITS = "limits"  # among a job's records: a line with a task's index and seconds, for each update

_REQUEUE_SECONDS = 10  # that must be left of Slurm's limit once the task has stopped
_REQUEUE = """
    trap '' TERM
    scontrol update JobId="$1" Requeue=1 && scontrol requeue "$1" || exit
    if [[ $2 ]]; then
        former=$(squeue --noheader --jobs="$1" --format=%x)
        scontrol update JobId="$1" ExcNodeList="${former:+$former,}$2" || true
    fi
"""


def main() -> int:
    return _Task(_unpacked(sys.stdin.read())).run()


class _Task:
    def __init__(self, task: dict[str, Any]) -> None:
        self._task = task
        self._need, self._program = Need(**task["need"]), Program(**task["program"])
        self._request = Request.from_json(task.get("request", {}))
        self._index = int(os.environ["SLURM_ARRAY_TASK_ID"]) if task["array"] else NO_INDEX
        self._supervisor = Supervisor()
        self._began = time.monotonic()
        self._slurms_limit: tuple[float, float] | None = None  # and our own, when that was asked

        path, former = f"{task['records']}/{self._index}", {}
        with suppress(OSError), open(path, "rb") as file:  # Slurm has requeued it
            former = runfile.parse(file).start or {}
        self._run = _run_file(path)
        self._start: dict[str, Any] = {
            "slurm_id": os.environ["SLURM_JOB_ID"],
            "node": os.environ["SLURMD_NODENAME"],
            "hosts": os.environ["SLURM_JOB_NODELIST"],
            "attempt": former.get("attempt", task.get("attempts", {}).get(str(self._index), 0)),
            **{name: former.get(name, 0) for name in ("retried", "requeued")},
        }
        if self._request.sbatch:  # its patterns are Slurm's own
            self._start["output"] = os.readlink("/proc/self/fd/1")

    def run(self) -> int:
        task, supervisor, start = self._task, self._supervisor, self._start
        env = self._variables()
        heard = signals.Signals(supervisor, self._offer_to_stop)
        # Slurm counts in minutes, and looks twice a minute.
        limit = TimeLimit(supervisor, self._seconds, self._request.signal)
        while True:
            self._record(attempt=start["attempt"] + 1, time=time.time())
            env["RTE_JOB_ATTEMPT"] = str(start["attempt"])
            work = self._program, self._need, sys.executable, env, _ranks_here(env)
            if self._request.sbatch:  # it may have --input and --chdir
                root = env["SLURM_SUBMIT_DIR"]
                outcome = attempt.run(supervisor, *work, stdin=INPUT, submitted_in=root)
            else:
                outcome = attempt.run(supervisor, *work)
            if self._request.requeues:
                outcome = limit.for_requeueing(outcome)
            may_retry = start["retried"] < task["retries"] and not supervisor.told_to_stop
            if outcome.state != FAILED or heard.ending or not may_retry:
                break
            start["retried"] += 1
        if supervisor.stopped or outcome.state in (LOST, TIMEOUT):
            print(f"rte: job {task['job']}: {outcome.cause}.", file=sys.stderr, flush=True)

        if not heard.ending and self._goes_back(outcome, may_retry):
            if _requeue(outcome.down):
                return outcome.status
            cause = f"{outcome.cause}, and Slurm would not requeue it"
            outcome = outcome.replace(cause=cause)
        if outcome.state == REQUEUED:
            outcome = outcome.replace(state=FAILED, status=1)
        if self._run:
            self._run.end(outcome)
        return outcome.status

    def _variables(self) -> dict[str, str]:
        env = launch.outside_any_job(os.environ) | {"PWD": os.environ.get("PWD") or os.getcwd()}
        if packed := env.pop(VALUES, None):
            values = _unpacked(packed)
            env = values["fallback"] | env | values["given"]
        if not self._request.sbatch:
            env |= launch.thread_pools(env, self._need)
        if "request" in self._task:  # a job of an earlier release has no limit on its memory
            env |= attempt.variables(self._request, self._need)
        env["RTE_JOB_ID"] = str(self._task["job"])
        env["RTE_TASK"] = f"{self._task['token']}{self._index:+}"
        env["RTE_JOB_NAME"] = os.environ.get("RTE_JOB_NAME", "")
        return env | ({"RTE_ARRAY_INDEX": str(self._index)} if self._task["array"] else {})

    def _goes_back(self, outcome: Outcome, may_retry: bool) -> bool:
        """A retry after the loss of a host needs another allocation."""
        if outcome.state == TIMEOUT and self._start["requeued"] < self._request.requeues:
            self._record(requeued=self._start["requeued"] + 1)
        elif outcome.state == LOST and outcome.down and may_retry:
            self._record(retried=self._start["retried"] + 1)
        else:
            return outcome.state == REQUEUED
        return True

    def _seconds(self) -> float | None:
        """What is to be warned or requeued must also be ahead of Slurm's own limit."""
        own = self._need.seconds or inf
        with suppress(OSError, ValueError), open(f"{self._task['records']}/{LIMITS}") as lines:
            updates = dict(map(str.split, lines))
            own = float(updates.get(str(self._index), own))
        if not (self._request.signal or self._request.requeues):
            return own
        if self._slurms_limit is None or self._slurms_limit[1] != own:
            self._slurms_limit = time.monotonic() - self._began + signals.time_left(), own
        spare = self._supervisor.grace + _REQUEUE_SECONDS if self._request.requeues else 0
        return min(own, max(self._slurms_limit[0] - spare, self._slurms_limit[0] / 2))

    def _record(self, **more: object) -> None:
        self._start.update(more)
        if self._run:
            self._run.begin(**self._start)

    def _offer_to_stop(self) -> None:
        if os.environ.get("SLURM_TASK_PID") == str(os.getpid()):  # a template may leave a shell
            with suppress(OSError):
                self._record(cancel_signal=signals.CANCEL)


def _ranks_here(env: dict[str, str]) -> int:
    """The batch script runs on the job's first host."""
    with suppress(RteError):
        return schedulers.slurm(env)[0].slots or 0
    return 0


def _requeue(avoided: Iterable[str]) -> bool:
    script = f"{FOR_QUERIES}\n{_REQUEUE}"
    return not subprocess.call(["bash", "-c", script, "rte", signals.own_id(), ",".join(avoided)])


def _unpacked(text: str) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(text)))


def _run_file(path: str) -> runfile.RunFile | None:
    folder = os.path.dirname(path)
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        return runfile.RunFile(path)
    except OSError as error:
        lost = "so its result is known only while Slurm lists it"
        print(f"rte: the job cannot write to {folder} ({error.strerror}), {lost}.", file=sys.stderr)
        return None
