"""Accepting a job. Once its id has been returned, it is on the disk."""

from __future__ import annotations

import math
import os
import re
import sys
from functools import partial

from rte.base.errors import RteError, UsageError
from rte.batch import captures, dependencies, script_options, transitions
from rte.batch.captures import Capture
from rte.batch.embedded import manager_lock, pool
from rte.batch.launch import outside_any_job
from rte.batch.model import LOCAL, SLURM, SUCCESS, Request
from rte.batch.options import BY_FLAG
from rte.batch.sbatch.job import VARIABLE, outside_slurm
from rte.batch.store import Store
from rte.batch.task import exports, outputs, snapshot
from rte.batch.task.program import capture, missing_commands, wrapped
from rte.launcher.head.apps import umask, working_directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from typing import Any

    from rte.batch.task.program import Program

_ADDING = {"exports", "directives", "settings"}  # of two about one thing, the later holds


def prepare(
    argv: Sequence[str], given: Mapping[str, Any], modules: Iterable[str] = ()
) -> tuple[Request, Program]:
    """The options that were `given` outrank those in the script.

    `modules` are more Python files to capture, besides those that the program leads to.
    """
    given = dict(given)
    if wrap := given.pop("wrap", None):
        program = wrapped(wrap, argv)
    else:
        program = capture(argv, elsewhere="via" in given)
    in_script = script_options.read(program.path, program.source or "")
    both = {
        name: (*in_script[name], *given[name]) for name in _ADDING & in_script.keys() & {*given}
    }
    fields = {**in_script, **given, **both}
    if wrap or "#SBATCH" in (program.source or ""):
        from rte.batch.sbatch.script import adopt

        fields, program = adopt(program, fields, is_certain=bool(wrap))
    request, program = complete(Request(**fields), program, modules)
    if not request.sbatch and request.on in (None, LOCAL):
        _report_slurm_habits(program)
    return request, program


def _report_slurm_habits(program: Program) -> None:
    """A variable with a default is read by a script that knows it may be unset."""
    text = exports.script_text(program)
    habit = r"(?m)^[ \t]*(srun)\s|\$(SLURM_\w+)|\$\{(SLURM_\w+)\}"
    if ("SLURM_" in text or "srun" in text) and (found := re.search(habit, text)):
        print(
            f"rte: {program.path} uses {''.join(found.groups(''))}, which the embedded queue gives "
            "only to a Slurm script. For that, add an #SBATCH line or use 'rte sbatch'.",
            file=sys.stderr,
        )


def complete(
    request: Request, program: Program, modules: Iterable[str] = ()
) -> tuple[Request, Program]:
    """Check a request, fill in its defaults, and capture the program's code."""
    if request.via and request.on not in (None, SLURM):
        raise UsageError(f"--via reaches Slurm, but the job is --on {request.on}.", "Keep one.")
    on = SLURM if request.via else request.on
    usual = os.environ.get("SBATCH_JOB_NAME") if on == SLURM else None
    name = request.name or usual or os.path.basename(program.path)
    request = request.replace(name=name, on=on)
    _require_sense(request)
    if request.ship and program.path.startswith(f"{working_directory()}/"):  # which will move
        program = program.replace(path=f"./{os.path.relpath(program.path, working_directory())}")
    if not request.live_code:
        program = program.replace(code=snapshot.take(program, modules, request.first_directory()))
    return request, program


def _require_sense(request: Request) -> None:
    if request.ship and request.via:
        raise UsageError(
            "--ship copies from the job's first host, so it cannot bring files over --via.",
            remedy="Copy the directory to the login host first.",
        )
    is_about_time = request.signal or request.requeues
    if is_about_time and not (request.time or request.sbatch) and request.on in (None, LOCAL):
        flag = "--signal" if request.signal else "--requeues"
        raise UsageError(f"{flag} is about the time limit, but the job has none.", "Add --time.")


def submit(request: Request, program: Program) -> int:
    if request.on not in (None, LOCAL, SLURM):
        raise UsageError(
            f"rte writes scripts for {request.on}, but does not submit them.",
            remedy="Add --print, and pipe the script to qsub or bsub.",
        )
    if request.on == SLURM and VARIABLE in os.environ:  # its sbatch is ours
        raise UsageError("a Slurm script on the embedded queue cannot submit to a real Slurm.")
    with Store() as store:
        if request.on == SLURM:
            from rte.batch.slurm import sbatch

            return sbatch.submit(store, request, program)
        return _enqueue(store, request, program)


def script(request: Request, program: Program) -> str:
    """Return the script for someone to hand to a scheduler."""
    from rte.batch import scripts
    from rte.batch.slurm import directives, environment, tracking

    if request.on == LOCAL:
        raise UsageError("the embedded queue has no script to --print.", "Try --on slurm or pbs.")
    if request.sbatch and request.on is None:  # it has been read for the embedded queue
        raise UsageError(f"{program.path} is a Slurm script.", "To print it, add --on slurm.")
    waits = request.waits()
    if waits and request.on in (None, SLURM):
        with Store() as store, store.reading():
            ours = dependencies.of_request(store, request, SLURM)
            waits = [(kind, tracking.slurm_id(store, name)) for kind, name in ours]
            if cluster := tracking.cluster_of(store, [name for _, name in ours]):
                request = request.replace(directives=(f"--clusters={cluster}", *request.directives))
    if request.on in (None, SLURM) and (found := environment.overriding(request, os.environ)):
        remedy = "Unset such variables for sbatch, or submit with --on slurm and no --print."
        print(f"rte: sbatch lets {', '.join(found)} outrank this script. {remedy}", file=sys.stderr)
    _require_printable(request)
    if request.on in (None, SLURM):
        more = directives.of(request, waits)
        if early := request.signal:
            more.append(f"--signal={early.number}@{math.ceil(early.seconds)}")
        request = request.replace(directives=(*more, *request.directives))
    after = [name for kind, name in waits if kind == SUCCESS]
    directory, command = working_directory(), scripts.plain_command(request, program)
    output = outputs.pattern(request, request.name or "", directory)
    return scripts.render(request, directory, output, command, after)


def _require_printable(request: Request) -> None:
    fields = ["requeues"]
    if request.on not in (None, SLURM):
        fields += ["after_any", "after_failure", "after_each", "hold", "priority", "signal"]
        fields += ["hosts", "exclude"]
    for option in BY_FLAG.values():
        if option.field in fields and getattr(request, option.field):
            raise UsageError(
                f"a printed script for {request.on or SLURM} cannot say {option.flags}.",
                remedy="Leave it out, or give the scheduler's own words with --directive.",
            )


def _enqueue(store: Store, request: Request, program: Program) -> int:
    described = transitions.describe(request, program, working_directory())
    if not request.sbatch:  # Slurm makes it
        outputs.require_directory(described["output"])
    files, log = outputs.Files(), None
    try:
        with store.writing():
            pool.prepare(store)
            request = request.replace(
                hosts=pool.named(store, request.hosts),
                exclude=pool.named(store, request.exclude, strict=not request.sbatch),
            )
            pool.require_fit(pool.hosts(store), request.need())
            waits = dependencies.of_request(store, request, LOCAL)
            reserve = partial(transitions.reserve_id, store)
            job, log = outputs.claim(described["output"], request, reserve, files)
            transitions.add(store, request, described, id=job)
            if request.sbatch and request.array:  # each task has a SLURM_JOB_ID of its own
                reserve(job + len(request.array.indexes()))
            captures.write(captures.path(store, job), _capture(request, program))
            transitions.wait_for(store, job, waits)
    except RteError:
        if log:
            files.remove(log)
        raise
    manager_lock.wake(store.path)
    return job


def _capture(request: Request, program: Program) -> Capture:
    env = outside_any_job(outside_slurm(os.environ))
    env |= exports.variables(exports.report_unset(exports.resolve(request.exports, env)))
    if program.once and not request.sbatch and (commands := missing_commands(env.get("PATH"))):
        env["PATH"] = f"{commands}:{env.get('PATH', os.defpath)}"
    return Capture(program, request.replace(exports=()), sys.executable, env, umask())
