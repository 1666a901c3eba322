"""The task runner under Slurm: the last line of the batch script."""

from __future__ import annotations

import base64
import json
import os
import sys
import time
import zlib
from contextlib import suppress
from subprocess import DEVNULL
from typing import Any

from rte.batch import launch
from rte.batch.model import FAILED, NO_INDEX, Need
from rte.batch.slurm.signals import CANCEL, Signals
from rte.batch.task.program import Program
from rte.batch.task.runfile import RunFile
from rte.batch.task.supervisor import Supervisor

VALUES = "SLURM_RTE_VALUES"  # of -x; even --export=NONE passes on a name that starts so


def main() -> int:
    task = _unpacked(sys.stdin.read())
    need, program = Need(**task["need"]), Program(**task["program"])
    index = int(os.environ["SLURM_ARRAY_TASK_ID"]) if task["array"] else NO_INDEX
    env = launch.outside_any_job(os.environ)
    if packed := env.pop(VALUES, None):
        values = _unpacked(packed)
        env = values["fallback"] | env | values["given"]
    env |= launch.thread_pools(env, need)
    env |= {"RTE_JOB_ID": str(task["job"]), "RTE_TASK": f"{task['token']}{index:+}"}
    env |= {"RTE_JOB_NAME": os.environ.get("RTE_JOB_NAME", "")}
    env |= {"RTE_ARRAY_INDEX": str(index)} if task["array"] else {}
    start: dict[str, object] = {"slurm_id": env["SLURM_JOB_ID"], "node": env["SLURMD_NODENAME"]}
    start["hosts"] = env["SLURM_JOB_NODELIST"]

    supervisor = Supervisor()
    supervisor.limit(need.seconds)  # Slurm counts in minutes, and looks twice a minute
    run = _run_file(task["records"], index)

    def record(**more: object) -> None:
        start.update(more)
        if run:
            run.begin(**start)

    def offer_to_stop() -> None:
        if env.get("SLURM_TASK_PID") == str(os.getpid()):  # a template may leave a shell above us
            with suppress(OSError):
                record(cancel_signal=CANCEL)

    signals = Signals(supervisor, offer_to_stop)
    argv, more, fds = launch.command(program, need, sys.executable)
    for attempt in range(1, task["retries"] + 2):
        record(attempt=attempt, time=time.time())
        env["RTE_JOB_ATTEMPT"] = str(attempt)
        outcome = supervisor.run(argv, env | more, stdin=DEVNULL, pass_fds=fds)
        if outcome.state != FAILED or signals.ending or supervisor.told_to_stop:
            break
    if supervisor.stopped:
        print(f"rte: job {task['job']}: {outcome.cause}.", file=sys.stderr)
    if run:
        run.end(outcome)
    return outcome.status


def _unpacked(text: str) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(text)))


def _run_file(folder: str, index: int) -> RunFile | None:
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        return RunFile(f"{folder}/{index}")
    except OSError as error:
        lost = "so its result is known only while Slurm lists it"
        print(f"rte: the job cannot write to {folder} ({error.strerror}), {lost}.", file=sys.stderr)
        return None
