"""Accepting a job. Once its id has been returned, it is on the disk."""

from __future__ import annotations

import json
import os
import sys

from rte.base.errors import UsageError
from rte.batch import script_options, transitions
from rte.batch.embedded import manager_lock, pool
from rte.batch.launch import outside_any_job
from rte.batch.model import CAPTURE_VERSION, LOCAL, SLURM, Request
from rte.batch.store import Store
from rte.batch.task import exports, outputs
from rte.batch.task.program import capture, missing_commands
from rte.launcher.head.apps import umask, working_directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from rte.batch.task.program import Program

_ADDING = {"exports", "directives", "settings"}  # of two about one thing, the later holds


def prepare(argv: Sequence[str], given: Mapping[str, Any]) -> tuple[Request, Program]:
    """The options that were `given` outrank those in the script."""
    program = capture(argv, elsewhere="via" in given)
    in_script = script_options.read(program.path, program.source or "")
    both = {
        name: (*in_script[name], *given[name]) for name in _ADDING & in_script.keys() & {*given}
    }
    request = Request(**{**in_script, **given, **both})
    if request.via and request.on not in (None, SLURM):
        raise UsageError(f"--via reaches Slurm, but the job is --on {request.on}.", "Keep one.")
    # Away from Slurm, a script that has both kinds of line was written for sbatch and for us.
    intended = in_script and not request.via and request.on != SLURM
    if "\n#SBATCH" in f"\n{program.source}" and not intended:
        remedy = "Write them as '#RTE -n 4', or as '#RTE --directive=--qos=long'."
        print(f"rte: the #SBATCH lines of {program.path} are ignored. {remedy}", file=sys.stderr)
    on = SLURM if request.via else request.on
    usual = os.environ.get("SBATCH_JOB_NAME") if on == SLURM else None
    name = request.name or usual or os.path.basename(program.path)
    return request.replace(name=name, on=on), program


def submit(request: Request, program: Program) -> int:
    if request.on not in (None, LOCAL, SLURM):
        raise UsageError(
            f"rte writes scripts for {request.on}, but does not submit them.",
            remedy="Add --print, and pipe the script to qsub or bsub.",
        )
    with Store() as store:
        if request.on == SLURM:
            from rte.batch.slurm import sbatch

            return sbatch.submit(store, request, program)
        return _enqueue(store, request, program)


def script(request: Request, program: Program) -> str:
    """Return the script for someone to hand to a scheduler."""
    from rte.batch import scripts
    from rte.batch.slurm import environment, tracking

    if request.on == LOCAL:
        raise UsageError("the embedded queue has no script to --print.", "Try --on slurm or pbs.")
    after = [text for texts in request.after for text in texts.split(",")]
    if after and request.on in (None, SLURM):
        with Store() as store, store.reading():
            names = transitions.prerequisites(store, request, SLURM)
            after = [tracking.slurm_id(store, name) for name in names]
            if cluster := tracking.cluster_of(store, names):
                request = request.replace(directives=(f"--clusters={cluster}", *request.directives))
    if request.on in (None, SLURM) and (found := environment.overriding(request, os.environ)):
        remedy = "Unset such variables for sbatch, or submit with --on slurm and no --print."
        print(f"rte: sbatch lets {', '.join(found)} outrank this script. {remedy}", file=sys.stderr)
    directory, command = working_directory(), scripts.plain_command(request, program)
    output = outputs.pattern(request, request.name or "", directory)
    return scripts.render(request, directory, output, command, after)


def _enqueue(store: Store, request: Request, program: Program) -> int:
    described = transitions.describe(request, program, working_directory())
    outputs.require_directory(described["output"])
    captured = json.dumps(_capture(request, program))
    with store.writing():
        pool.prepare(store)
        pool.require_fit(pool.hosts(store), request.need())
        after = transitions.prerequisites(store, request, LOCAL)
        job = transitions.add(store, request, described)
        _write_privately(store.captured(job), captured)
        transitions.wait_for(store, job, after)
    manager_lock.wake(store.path)
    return job


def _capture(request: Request, program: Program) -> dict[str, object]:
    env = outside_any_job(os.environ)
    env |= exports.variables(exports.report_unset(exports.resolve(request.exports, env)))
    if program.once and (commands := missing_commands(env.get("PATH"))):
        env["PATH"] = f"{commands}:{env.get('PATH', os.defpath)}"
    return {
        "version": CAPTURE_VERSION,
        "program": program.as_dict(),
        "python": sys.executable,
        "env": env,
        "umask": umask(),
    }


def _write_privately(path: str, text: str) -> None:
    """A file and not a row, since a database keeps traces of what is deleted from it."""
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.write(text)
            file.flush()
            os.fsync(file)
    except OSError:
        if os.path.exists(path):
            os.unlink(path)
        raise
