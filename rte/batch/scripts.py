"""Render a scheduler's script. Users' text reaches a template only as quoted words."""

from __future__ import annotations

import math
import os
import re
import traceback
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jinja2

from rte.base.errors import RteError, UsageError, closest
from rte.base.text import read_text, whole
from rte.batch import launch
from rte.batch.model import SLURM, Array, Request
from rte.batch.quoting import word, words
from rte.batch.task import exports, outputs
from rte.batch.task.attempt import FLAGS
from rte.batch.task.program import Program, missing_commands, own_commands
from rte.batch.task.supervisor import SPARE_SECONDS, kill_grace
from rte.launcher.daemon.environment import THREAD_POOLS
from rte.launcher.head.apps import umask


class Dialect(NamedTuple):
    job: str | None  # how the directive for output spells the job's id,
    task: str  # and the index
    variable: str  # the id, for a shell
    lists: bool  # an array may have several ranges
    first_index: int


DIALECTS = {
    SLURM: Dialect("%A", "%a", "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}", True, 0),
    "pbs": Dialect(None, "^array_index^", "${PBS_JOBID%%[.[]*}", False, 0),
    "lsf": Dialect("%J", "%I", "$LSB_JOBID", True, 1),
    "gridengine": Dialect("$JOB_ID", "$TASK_ID", "$JOB_ID", False, 1),
}


def plain_command(request: Request, program: Program) -> str:
    """Return the line that a person would write, which runs the file as it is by then."""
    if not program.once:
        flags = [*launch.flags(request.need()), *request.mpirun_flags()]
        passed = (word for export in request.exports for word in ("-x", export))
        return words(["mpirun", *flags, *passed, *program.argv()])
    # A value that was not typed stays out of the script: the scheduler passes on the environment.
    typed = [export for export in request.exports if "=" in export]
    names = " ".join(export.partition("=")[0] for export in request.exports)
    typed += [f"{exports.NAMES}={names}"] * bool(names)
    typed += [f"{FLAGS}={' '.join(request.mpirun_flags())}"] * bool(request.mpirun_flags())
    return words([*["env"] * bool(typed), *typed, *program.argv()])


def render(
    request: Request,
    directory: str,
    output: str,
    command: str,
    after: Sequence[str],
    log: str = "",
    **more: object,
) -> str:
    """`output` is from `outputs.pattern`, and `after` has the scheduler's own ids.

    For Slurm `log` may be "append", or "first" to append but for the job's first start.
    """
    scheduler = request.on or SLURM
    _require_expressible(request, scheduler, after)
    variables = _variables(request, scheduler, log)
    if index := _only_index(request, scheduler):
        variables |= {"array": None, "array_limit": None}
        output = re.sub("%.", lambda code: index if code[0] == "%a" else code[0], output)
    variables |= _output(output, scheduler, bool(request.array))
    if request.sbatch:  # Slurm opens the files that it names
        variables |= {"redirect": None}
    variables |= {"directory": word(directory), "command": command, "after": after, **more}
    for key, _ in request.settings:
        if key in variables:
            raise UsageError(f"--set {key}: rte itself gives templates that variable.")
    variables |= {key: word(value) for key, value in request.settings}

    loaders: list[jinja2.BaseLoader] = [jinja2.PackageLoader("rte")]
    name = f"{scheduler}.sh"
    if request.template:  # under its absolute path, so that a site's slurm.sh can extend ours
        name = os.path.abspath(request.template)
        text = _own_template(request.template)
        own = jinja2.FunctionLoader(lambda wanted: (text, name, None) if wanted == name else None)
        loaders += [own, jinja2.FileSystemLoader(os.path.dirname(name), "utf-8-sig")]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    try:
        script = environment.get_template(name).render(variables).lstrip()
    except Exception as error:  # a template can do whatever Python can
        raise _explained(error, name, variables) from None
    if own_lines(request) not in script:
        remedy = 'Start it with {% extends "slurm.sh" %}.'
        raise UsageError(f"the template {name!r} would drop the script's #SBATCH lines.", remedy)
    return script


def own_lines(request: Request) -> str:
    """Return the directives of a Slurm script, as they came."""
    return "".join(f"#SBATCH{line}\n" for line in (request.sbatch or {}).get("lines", ()))


def _own_template(path: str) -> str:
    """Its bytes reach the script as they are, whatever the locale, like those of a file's name."""
    if not (text := read_text(path, "template")).strip():
        raise UsageError(
            f"the template {path!r} is empty.", 'Start it with {% extends "slurm.sh" %}.'
        )
    return os.fsdecode(text.encode(errors="surrogateescape"))


def _require_expressible(request: Request, scheduler: str, after: Sequence[str]) -> None:
    need = request.need()
    if scheduler == "pbs" and need.ranks % (need.nodes or 1):
        raise UsageError(f"for PBS, -n {need.ranks} must be a multiple of --nodes {need.nodes}.")
    if scheduler == "lsf" and need.nodes:
        each = math.ceil(need.ranks / need.nodes)
        if (filled := math.ceil(need.ranks / each)) != need.nodes:
            raise UsageError(
                f"LSF puts {each} ranks on each host but the last, so -n {need.ranks} would take "
                f"{filled} hosts, not --nodes {need.nodes}.",
                remedy="Make -n a multiple of --nodes.",
            )
    if scheduler == "gridengine" and not all(map(str.isdecimal, after)):
        raise UsageError("for Grid Engine, --after takes the numbers of whole jobs, such as 17.")


def _variables(request: Request, scheduler: str, log: str) -> dict[str, object]:
    need, name = request.need(), request.name or ""
    seconds, mib = math.ceil(need.seconds or 0), math.ceil(need.memory / 2**20)
    # With --export=NONE, the job has a login's PATH and not ours.
    narrowed = "SBATCH_EXPORT" in os.environ or any("--export" in d for d in request.directives)
    narrowed |= "--export" in own_lines(request)
    commands = own_commands() if request.via or narrowed else missing_commands(None)
    grace = kill_grace(os.environ) + SPARE_SECONDS
    return {
        "name": word(name),
        "label": re.sub(r"^(?![A-Za-z])", "job_", re.sub(r"[^A-Za-z0-9_.-]", "_", name))[:200],
        "ranks": need.ranks,
        "nodes": need.nodes,
        "ranks_per_node": need.nodes and math.ceil(need.ranks / need.nodes),
        "cpus_per_rank": need.cpus,
        "gpus_per_rank": need.gpus,
        "mib_per_rank": mib,
        "mib_per_cpu": math.ceil(mib / need.cpus),
        "seconds": seconds,
        "minutes": math.ceil(seconds / 60),
        "time": f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}",
        "array": request.array and _indexes(request.array, scheduler),
        "array_limit": request.array and request.array.limit,
        "retries": request.retries,
        "requeue": bool(request.retries or request.requeues or request.rerunnable),
        "partition": request.partition,
        "account": request.account,
        "directives": [re.sub(r"^#(SBATCH|PBS|BSUB|\$)\s+", "", d) for d in request.directives],
        "bin": commands and word(commands),
        "typed": dict(request.settings),
        "rte": {  # for our own templates, under one name so that --set may have any other
            "warning_seconds": math.ceil(max(seconds - grace, seconds / 2)),
            "is_slurm_script": bool(request.sbatch),
            "own_lines": own_lines(request),
            "thread_pools": () if request.sbatch else THREAD_POOLS,
            "threads": whole(os.environ.get(THREAD_POOLS[0], "")) or need.cpus,
            "umask": f"{umask():03o}",
            "log": log,
            "only_index": _only_index(request, scheduler),
        },
    }


def _only_index(request: Request, scheduler: str) -> str:
    """PBS has no array of one task, so that is a plain job which is told its index."""
    indexes = request.array.indexes() if request.array and scheduler == "pbs" else []
    return str(indexes[0]) if len(indexes) == 1 else ""


def _indexes(array: Array, scheduler: str) -> str:
    dialect = DIALECTS[scheduler]
    if len(array.spans) > 1 and not dialect.lists:
        raise UsageError(f"an array --on {scheduler} is one range, such as 1-100 or 1-100:5.")
    if array.indexes()[0] < dialect.first_index:
        raise UsageError(f"an array --on {scheduler} counts from {dialect.first_index}.")
    if len(indexes := array.indexes()) < sum(map(len, array.spans)):  # LSF takes each only once
        return ",".join(map(str, indexes))
    return ",".join(
        f"{span[0]}-{span[-1]}" + f":{span.step}" * (span.step > 1) if span[1:] else str(span[0])
        for span in array.spans
    )


def _output(pattern: str, scheduler: str, array: bool) -> dict[str, object]:
    """Schedulers each have their own quoting, so an unusual path is left to the shell."""
    dialect = DIALECTS[scheduler]
    job = "%j" if scheduler == SLURM and not array else dialect.job
    plain = re.fullmatch(r"([\w./+=-]|%[ja])+", pattern, re.ASCII) and (job or "%j" not in pattern)
    if plain and (scheduler != "gridengine" or umask() == 0o022):  # it makes files with that one
        return {"output": outputs.fill(pattern, job or "", dialect.task), "redirect": None}
    redirect = outputs.fill(pattern, f'"{dialect.variable}"', '"$RTE_ARRAY_INDEX"', word)
    return {"output": os.devnull, "redirect": redirect}


def _explained(error: Exception, template: str, variables: Iterable[str]) -> RteError:
    frames = traceback.extract_tb(error.__traceback__)
    inside = [f"{f.filename}:{f.lineno}" for f in frames if not f.filename.endswith(".py")]
    problem, remedy = str(error).removesuffix("."), ""
    if isinstance(error, jinja2.TemplateNotFound):
        problem = f"there is no template {error.name!r}"
        remedy = f"Ours are {', '.join(f'{name}.sh' for name in DIALECTS)}."
    elif missing := re.fullmatch(r"'(\w+)' is undefined", problem):
        meant = closest(missing[1], variables)
        remedy = f"Give it with --set {missing[1]}=VALUE" + (
            f", or write {meant}." if meant else "."
        )
    return UsageError(f"{inside[-1] if inside else template}: {problem}.", remedy)
