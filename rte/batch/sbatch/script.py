"""Reading a Slurm script at submission."""

from __future__ import annotations

import os
import re
import sys
from itertools import pairwise

from rte.base.errors import UsageError, quoted
from rte.base.text import numbered
from rte.batch import options as own_options
from rte.batch import script_options
from rte.batch.model import LOCAL, WAITS, Array
from rte.batch.quoting import word
from rte.batch.sbatch import grammar, resources, values
from rte.batch.sbatch.grammar import SBATCH, Given, Options
from rte.batch.sbatch.job import Submitted
from rte.batch.task.program import Program
from rte.launcher.head.apps import working_directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    Fields = dict[str, Any]  # of a `Request`

# What rte's own options are called by sbatch. In a Slurm script they take the place of those.
_COUNTERPARTS = {
    "ranks": "ntasks",
    "cpus_per_rank": "cpus-per-task",
    "name": "job-name",
    "output": "output",
    "nodes": "nodes",
    "gpus_per_rank": "gpus-per-task",
    "partition": "partition",
    "account": "account",
}
_NOT_IN_TEMPLATES = ("ntasks", "cpus-per-task", "job-name", "output")
_AS_TYPED = {
    "SLURM_CPUS_PER_GPU": "cpus-per-gpu",
    "SLURM_CPUS_PER_TASK": "cpus-per-task",
    "SLURM_DISTRIBUTION": "distribution",
    "SLURM_GPU_BIND": "gpu-bind",
    "SLURM_GPUS": "gpus",
    "SLURM_GPUS_PER_NODE": "gpus-per-node",
    "SLURM_GPUS_PER_TASK": "gpus-per-task",
    "SLURM_JOB_ACCOUNT": "account",
    "SLURM_JOB_DEPENDENCY": "dependency",
    "SLURM_JOB_PARTITION": "partition",
    "SLURM_JOB_QOS": "qos",
    "SLURM_NTASKS_PER_CORE": "ntasks-per-core",
    "SLURM_NTASKS_PER_GPU": "ntasks-per-gpu",
    "SLURM_NTASKS_PER_NODE": "ntasks-per-node",
    "SLURM_THREADS_PER_CORE": "threads-per-core",
}
_SIZES = {
    "SLURM_MEM_PER_NODE": "mem",
    "SLURM_MEM_PER_CPU": "mem-per-cpu",
    "SLURM_MEM_PER_GPU": "mem-per-gpu",
}


def adopt(program: Program, own: Fields, is_certain: bool = False) -> tuple[Fields, Program]:
    """Join what a script asks of sbatch with rte's `own` options, which outrank it.

    Unless it `is_certain` to be a Slurm script, one that has no directive is returned as it came.
    """
    if not any(grammar.directives(program.source or "")) and not is_certain:
        _report_unread(program)
        return own, program
    if own.get("via") or own.get("on") not in (None, LOCAL):
        return _for_slurm(program, own), _once(program)
    _refuse_waiting(options := read(program, own))
    return for_queue(program, own, options)


def read(program: Program, own: Fields, typed: Sequence[Given] = ()) -> Options:
    """As in Slurm, variables outrank the script, and the command line outranks both."""
    _report_unread(program)
    in_script = [
        each
        for number, text in grammar.directives(program.source or "")
        for each in _parsed(text, f"{program.path}:{number}: ")
    ]
    more = [each for text in own.get("directives", ()) for each in _parsed(text, "--directive: ")]
    variables = grammar.in_variables(os.environ)
    options = Options(in_script, variables, more, _counterparts(own), typed)
    if "gpus_per_rank" in own:
        for name in ("gres", "gpus", "gpus-per-node"):
            options.given.pop(name, None)
    if "mem_per_rank" in own:
        options.given = {k: v for k, v in options.given.items() if k not in _SIZES.values()}
    return options


def for_queue(program: Program, own: Fields, options: Options) -> tuple[Fields, Program]:
    shape, tasks = resources.shape(options)
    fields = shape | resources.schedule(options)
    everything, exports = options.read("export", values.exported) or (True, [])
    fields["exports"] = tuple(exports)
    fields["array"] = options.read("array", _array)
    fields["name"] = options.text("job-name") or os.path.basename(program.path)
    for name, value in own.items():
        if name in ("exports", "exclude", *WAITS.values()):
            fields[name] = (*fields.get(name, ()), *value)
        elif name not in _COUNTERPARTS:
            fields[name] = value
    exported = [each.partition("=")[0] for each in fields["exports"]] + [*os.environ] * everything

    array, here = fields["array"], working_directory()
    submitted = Submitted(
        name=fields["name"],
        script=os.path.abspath(program.path),
        submit_directory=here,
        submit_host=os.uname().nodename,
        directory=resources.directory(options, here),
        variables=_variables(options, tasks, array),
        output=options.text("output") or _default_output(array),
        error=options.text("error"),
        input=options.text("input"),
        append=bool(options.read("open-mode", values.appends)),
        exported=exported if options.has("get-user-env") or not everything else None,
        indexes=[(span.start, span.stop, span.step) for span in array.spans] if array else (),
        cpus_per_task=options.read("cpus-per-task", values.count) or 1,
        rank_cpus=fields["cpus_per_rank"],
        gpus_per_task=options.read("gpus-per-task", values.gpus) or 0,
        seconds=fields["time"],
    )
    options.read("distribution", values.is_cyclic)
    skipped = [f"--{name}" for name in resources.SKIPPED if options.text(name)]
    options.refuse_rest(resources.SATISFIED)
    if skipped:
        print(f"rte: the embedded queue skips {', '.join(skipped)}.", file=sys.stderr)

    known = {"A": "j", "x": "x"} | ({"a": "a"} if array else {"j": "j"})
    fields["output"] = _own_pattern(submitted.output, submitted.directory, known)
    fields |= {"sbatch": submitted.as_dict(), "append": submitted.append}
    return fields, _once(program).replace(sbatch=fields["sbatch"])


def _for_slurm(program: Program, own: Fields) -> Fields:
    """Slurm reads the lines itself. rte needs only what it takes to list and follow the job."""
    if own.get("on") not in (None, "slurm"):
        raise UsageError(f"{program.path} is a Slurm script, which {own['on']} would not obey.")
    _report_unread(program)
    lines = [text for _, text in grammar.directives(program.source or "")]
    known = []
    for text in [*lines, *own.get("directives", ())]:
        if re.match(r"\s*(?i:hetjob|packjob)", text):
            break
        known += SBATCH.known(grammar.words_of(text, f"{program.path}: "), f"{program.path}: ")
    variables = [] if own.get("via") else grammar.in_variables(os.environ)
    options = Options(known, variables, given := _counterparts(own))
    _refuse_waiting(options)

    def count(name: str) -> int:
        return int(found[0]) or 1 if (found := re.match(r"\d{1,6}", options.text(name))) else 1

    array = own.get("array") or options.read("array", _array)
    name = options.text("job-name") or os.path.basename(program.path)
    more = [each for each in given if each.name in _NOT_IN_TEMPLATES]
    more += [] if options.has("job-name") else [Given("job-name", name)]
    tasks = count("ntasks") if options.has("ntasks") else count("nodes") * count("ntasks-per-node")
    output = options.text("output") or _default_output(array)
    return own | {
        "name": name,
        "ranks": max(tasks, own.get("nodes") or 1),
        "cpus_per_rank": count("cpus-per-task"),
        "array": array,
        "output": _own_pattern(output, options.text("chdir"), {}),
        "directives": (*(f"--{e.name}={word(e.value)}" for e in more), *own.get("directives", ())),
        "sbatch": {"lines": lines, "directory": options.text("chdir") or "."},
    }


def _refuse_waiting(options: Options) -> None:
    if options.has("wait"):
        raise UsageError(f"{options.given['wait'].where}give --wait to rte submit itself.")


def _once(program: Program) -> Program:
    if program.once:
        return program
    if not program.interpreter and not (program.source or "").startswith("#!"):
        raise UsageError(
            f"{program.path} has #SBATCH lines, but no #! line, so sbatch would refuse it.",
            remedy="Add one, to run it once as sbatch does; or write #RTE, to run it on each rank.",
        )
    print(
        f"rte: {program.path} has #SBATCH lines, so it runs once, not on each rank.",
        file=sys.stderr,
    )
    shebang = (program.source or "").partition("\n")[0].removeprefix("#!").split()
    return program.replace(once=True, interpreter=program.interpreter or tuple(shebang))


def _parsed(text: str, where: str) -> list[Given]:
    found, rest = SBATCH.parse(grammar.words_of(text.removeprefix("#SBATCH"), where), where)
    if rest and rest[0].lower() in ("hetjob", "packjob"):
        raise UsageError(f"{where}the embedded queue has no heterogeneous jobs.", "Use --on slurm.")
    if rest:
        raise UsageError(f"{where}{quoted(rest[0])} is not an option.", "Write: #SBATCH --ntasks=4")
    return found


def _report_unread(program: Program) -> None:
    """Slurm passes over these lines in silence."""
    if not program.once:
        return
    source = program.source or ""
    heeded = {f"{program.path}:{number}" for number, _ in grammar.directives(source)}
    for where, line in script_options.outside_here_documents(list(numbered(program.path, source))):
        if re.match(r"#SBATCH\s+-", line) and where not in heeded:
            why = "#SBATCH counts only in column one, above the first command"
            print(f"rte: {where} is a comment, as for Slurm: {why}.", file=sys.stderr)
            return


def _counterparts(own: Mapping[str, Any]) -> list[Given]:
    return [Given(name, str(own[field])) for field, name in _COUNTERPARTS.items() if field in own]


def _array(text: str) -> Array:
    return own_options.read_array(re.sub(r"^\[(.*)\]|%0$", r"\1", text))


def _default_output(array: Array | None) -> str:
    return "slurm-%A_%a.out" if array else "slurm-%j.out"


def _own_pattern(pattern: str, directory: str, known: Mapping[str, str]) -> str:
    """Return it for `outputs.claim`. If it has any but the `known` codes, it is plain text."""
    code = r"%(10|0?\d?)(.?)"
    if "\\" in pattern or any(letter not in known for _, letter in re.findall(code, pattern)):
        pattern = pattern.replace("%", "%%")
    else:
        pattern = re.sub(code, lambda each: f"%{each[1]}{known[each[2]]}", pattern)
    return os.path.join(directory.replace("%", "%%"), pattern)


def _variables(options: Options, tasks: int | None, array: Array | None) -> dict[str, str]:
    found: dict[str, object] = {
        key: options.given[name].value for key, name in _AS_TYPED.items() if name in options.given
    }
    found |= {key: options.read(name, values.mebibytes) for key, name in _SIZES.items()}
    found |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), tasks)
    if array:
        indexes = array.indexes()
        gaps = {later - earlier for earlier, later in pairwise(indexes)}
        found |= {
            "SLURM_ARRAY_TASK_COUNT": len(indexes),
            "SLURM_ARRAY_TASK_MIN": indexes[0],
            "SLURM_ARRAY_TASK_MAX": indexes[-1],
            "SLURM_ARRAY_TASK_STEP": gaps.pop() if len(gaps) == 1 else 1,
        }
    return {name: str(value) for name, value in found.items() if value not in (None, "")}
