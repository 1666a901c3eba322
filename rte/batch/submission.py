"""Accepting a job. Once its id has been returned, it is on the disk."""

from __future__ import annotations

import json
import os
import sys

from rte.batch import ledger, options, outputs, pool, presence
from rte.batch.launch import outside_any_job
from rte.batch.model import CAPTURE_VERSION, LOCAL, SLURM, Request
from rte.batch.program import capture, missing_commands
from rte.batch.store import Store
from rte.errors import RteError, UsageError
from rte.head.apps import working_directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from rte.batch.program import Program


def prepare(argv: Sequence[str], given: Mapping[str, Any]) -> tuple[Request, Program]:
    """The options that were `given` outrank those in the script."""
    program = capture(argv, elsewhere="via" in given)
    request = Request(**{**options.in_script(program.path, program.source or ""), **given})
    if request.via and request.on not in (None, SLURM):
        raise UsageError(f"--via reaches Slurm, but the job is --on {request.on}.", "Keep one.")
    if (request.via or request.on == SLURM) and "\n#SBATCH" in f"\n{program.source}":
        remedy = "Write them as '#RTE -n 4', or as '#RTE --directive=--qos=long'."
        print(f"rte: the #SBATCH lines of {program.path} are ignored. {remedy}", file=sys.stderr)
    name = request.name or os.path.basename(program.path)
    return request.replace(name=name, on=SLURM if request.via else request.on), program


def submit(request: Request, program: Program) -> int:
    if request.on not in (None, LOCAL, SLURM):
        raise UsageError(
            f"rte writes scripts for {request.on}, but does not submit them.",
            remedy="Add --print, and pipe the script to qsub or bsub.",
        )
    with Store() as store:
        if request.on == SLURM:
            from rte.batch import slurm

            return slurm.submit(store, request, program)
        return _enqueue(store, request, program)


def script(request: Request, program: Program) -> str:
    """Return the script for someone to hand to a scheduler."""
    from rte.batch import scripts, slurm

    if request.on == LOCAL:
        raise UsageError("The embedded queue has no script to --print.", "Try --on slurm or pbs.")
    after = [text for texts in request.after for text in texts.split(",")]
    if after and request.on in (None, SLURM):
        with Store() as store, store.reading():
            after = [slurm.slurm_id(store, n) for n in ledger.prerequisites(store, request, SLURM)]
    directory, command = working_directory(), scripts.plain_command(request, program)
    output = outputs.pattern(request, request.name or "", directory)
    return scripts.render(request, directory, output, command, after)


def details(request: Request, program: Program, directory: str) -> dict[str, Any]:
    return {
        "name": request.name,
        "command": program.argv(),
        "once": program.once,
        "directory": directory,
        "output": outputs.pattern(request, request.name or "", directory),
    }


def require_output_directory(pattern: str) -> None:
    folder = os.path.dirname(pattern)
    path = outputs.fill(folder, "", "")
    if "%" not in folder.replace("%%", "") and not os.path.isdir(path):
        raise RteError(f"The directory for --output, {path!r}, does not exist.", "Create it first.")
    if "%" not in pattern and os.path.isdir(pattern):
        example = os.path.join(pattern, "%j.out")
        raise RteError(f"--output {pattern!r} is a directory.", f"Name a file, such as {example}.")


def _enqueue(store: Store, request: Request, program: Program) -> int:
    described = details(request, program, working_directory())
    require_output_directory(described["output"])
    captured = json.dumps(_capture(program))
    with store.writing():
        pool.prepare(store)
        pool.require_fit(pool.hosts(store), request.need())
        after = ledger.prerequisites(store, request, LOCAL)
        job = ledger.add(store, request, described)
        _write_privately(store.captured(job), captured)
        ledger.wait_for(store, job, after)
    presence.wake(store.path)
    return job


def _capture(program: Program) -> dict[str, object]:
    env = outside_any_job(os.environ)
    if program.once and (commands := missing_commands(env.get("PATH"))):
        env["PATH"] = f"{commands}:{env.get('PATH', os.defpath)}"
    with open("/proc/self/status") as lines:  # os.umask cannot read it without changing it
        umask = next(int(line.split()[1], 8) for line in lines if line.startswith("Umask:"))
    return {
        "version": CAPTURE_VERSION,
        "program": program.as_dict(),
        "python": sys.executable,
        "env": env,
        "umask": umask,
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
