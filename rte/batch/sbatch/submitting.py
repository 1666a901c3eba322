"""``rte sbatch``, and ``sbatch`` in a Slurm script: its command line, for the embedded queue."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Sequence

from rte.base.errors import RteError, UsageError, quoted
from rte.base.text import read_text
from rte.batch import script_options, submission
from rte.batch.jobs import Jobs, status_of
from rte.batch.model import WAITS, JobId, Request
from rte.batch.sbatch import queue_host, script
from rte.batch.sbatch.batch_step import open_input
from rte.batch.sbatch.grammar import SBATCH, Given, Options
from rte.batch.store import Store
from rte.batch.task.program import MAX_SCRIPT_BYTES, Program, wrapped

_RIVALS = {  # of rte's options, where sbatch has other names
    "gpus_per_rank": {"gres", "gpus", "gpus-per-node"},
    "hosts": {"nodelist", "nodefile"},
    "mem_per_rank": {"mem", "mem-per-cpu", "mem-per-gpu"},
    "priority": {"priority", "nice"},
}
_HELP = """Usage: rte sbatch [OPTIONS] [SCRIPT [ARGS]...]

  Queue a Slurm script on the embedded queue, with the command line of sbatch.
  With no SCRIPT and no --wrap, it is read from stdin.

    rte sbatch --array=1-100%10 job.sh
    rte sbatch --parsable --dependency=afterok:17 --wrap 'srun python total.py'

  An option that the queue cannot honour is refused. docs/reference/sbatch.md lists the rest."""


def sbatch(words: Sequence[str]) -> int:
    typed, argv = SBATCH.parse(words)
    if any(each.name in ("help", "usage") for each in typed):
        print(_HELP)
        return 0
    if argv and argv[0].startswith("/proc/"):  # a script's $0, which only this host has
        os.dup2(open_input(argv[0]), 0)
        words, argv = [*words[: -len(argv)], "/dev/stdin", *argv[1:]], ["/dev/stdin", *argv[1:]]
    queue_host.reach("sbatch", words)

    wrap = Options(typed).text("wrap")
    program = wrapped(wrap, argv) if wrap else _read(argv)
    own = script_options.read(program.path, program.source or "")
    if own.get("on", "local") != "local" or own.get("via"):
        raise UsageError(f"{program.path} asks for another scheduler.", "Use rte submit.")
    typed = [each for each in typed if each.name != "wrap"]
    options = script.read(program, own := _without(own, typed), typed)
    waits, is_parsable, is_quiet = map(options.has, ("wait", "parsable", "quiet"))
    fields, program = script.for_queue(program, own, options)
    if afters := [name for name in WAITS.values() if fields.get(name)]:
        with Store() as store, store.reading():
            for name in afters:
                ids = ",".join(fields[name]).split(",")
                fields[name] = tuple(str(queue_host.find(store, each)) for each in ids)
    job = submission.submit(*submission.complete(Request(**fields), program))
    if not is_quiet:
        print(job if is_parsable else f"Submitted batch job {job}", flush=True)
    if not waits:
        return 0
    with Jobs() as jobs:
        jobs.wait([JobId(job)])
        return status_of(jobs.listed([JobId(job)]))


def _without(own: dict[str, object], typed: Sequence[Given]) -> dict[str, object]:
    """The command line outranks ``#RTE`` lines."""
    names = {each.name for each in typed}
    return {name: value for name, value in own.items() if not names & _RIVALS.get(name, {name})}


def _read(argv: Sequence[str]) -> Program:
    path = argv[0] if argv else "/dev/stdin"
    if not argv and sys.stdin.isatty():
        raise UsageError("there is no script to submit.", "Try: rte sbatch job.sh")
    path = path if os.path.exists(path) else shutil.which(path, os.R_OK) or path
    source = read_text(path, "script", newline="").replace("\r\n", "\n")
    if len(source) > MAX_SCRIPT_BYTES:
        raise RteError(f"the script {quoted(path)} is over the limit of 1 MiB.")
    first = source.partition("\n")[0]
    if not (first.startswith("#!") and (interpreter := first[2:].split())):
        raise UsageError(f"{quoted(path)} does not start with a line such as #!/bin/bash.")
    name = "sbatch" if path == "/dev/stdin" else path
    return Program(tuple(interpreter), name, tuple(argv[1:]), True, source)
