"""One attempt at a task, on the host where its script or its mpirun runs."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from subprocess import DEVNULL

from rte.batch import launch
from rte.batch.model import FAILED, Need, Outcome, Request
from rte.batch.task import snapshot
from rte.batch.task.program import Program
from rte.batch.task.supervisor import Supervisor
from rte.launcher.daemon.environment import STARTUP_DIRECTORY

FLAGS = "RTE_JOB_FLAGS"  # every mpirun of the job takes these
MEMORY = "RTE_JOB_MEMORY"  # by which each holds its ranks on other hosts to their part


def variables(request: Request, need: Need) -> dict[str, str]:
    """Return what the mpiruns of a job need to know of its options."""
    env = {FLAGS: " ".join(request.mpirun_flags())}
    env[MEMORY] = f"{need.memory} {need.host_memory}" if need.memory_for(1) else ""
    return {name: value for name, value in env.items() if value}


def run(
    supervisor: Supervisor,
    program: Program,
    need: Need,
    python: str,
    env: Mapping[str, str],
    ranks_here: int,
    output: int | None = None,
    stdin: int = DEVNULL,
    submitted_in: str | None = None,
) -> Outcome:
    """Without an `output`, it has our own stdout and stderr.

    `submitted_in` is for a job that Slurm has already taken to another directory.
    """
    root = submitted_in or env["PWD"]
    edited = snapshot.changed(program.code, root, captured=False)
    if edited := [path for path in edited if path != program.path or program.source is None]:
        cause = f"{edited[0]} has changed since the job was submitted, and could not be captured"
        say(output, f"{cause}. 'rte rerun --fresh' takes it as it is now")
        return Outcome(FAILED, 1, cause)
    argv, more, fds = launch.command(program, need, python)
    env = {**env, **more, **snapshot.variables(program.code, env, root)}
    if snapshot.ROOT in env:
        env["PYTHONPATH"] = ":".join(filter(None, [STARTUP_DIRECTORY, env.get("PYTHONPATH")]))
    memory = need.memory_for(ranks_here) if ranks_here and MEMORY in env else 0
    streams = {"stdin": stdin, "stdout": output, "stderr": output, "pass_fds": fds}
    return supervisor.run(argv, env, memory, **streams)


def say(output: int | None, text: str) -> None:
    with suppress(OSError):
        os.write(2 if output is None else output, os.fsencode(f"rte: {text}.\n"))
