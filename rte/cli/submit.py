"""``rte submit``. It is run in loops, so like mpirun it has a table of options and no typer."""

from __future__ import annotations

import os
import sys

from rte.batch import options, submission
from rte.batch.model import JobId
from rte.cli.printing import print_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

_SUMMARY = """Queue a job, and print its id.

A Python program or a binary runs under mpirun. A shell script runs once, and any mpirun in it uses
the job's slots. Options may also stand in the script, on lines that start with #RTE.

\b
  rte submit -n 8 --time 2h solver.py input.h5
  rte submit --array 1-100%10 job.sh
  rte submit --on slurm --partition gpu job.sh
"""


def run(words: Sequence[str]) -> int:
    given: dict[str, Any] = {}
    argv = options.parse(words, given)
    asked = {each.field for each in options.COMMAND if given.pop(each.field, False)}
    if "help" in asked:
        _print_help()
        return 0
    request, program = submission.prepare(argv, given)
    if "print" in asked:
        script = submission.script(request, program)
        if "json" in asked:
            print_json(script=script)
        else:
            sys.stdout.buffer.write(os.fsencode(script))
        return 0
    job = submission.submit(request, program)
    try:
        if "json" in asked:
            print_json(id=str(job))
        else:
            print(job, flush=True)
    except OSError:  # or it would pass for a refusal, and be submitted again
        print(f"rte: job {job} is queued, but its id could not be written.", file=sys.stderr)
        raise
    return _wait(JobId(job)) if "wait" in asked else 0


def _wait(job: JobId) -> int:
    from rte.batch.jobs import Jobs, status_of
    from rte.cli.listings import complain

    with Jobs() as jobs:
        jobs.wait([job])
        tasks = jobs.listed([job])
    complain(tasks)
    return status_of(tasks)


def _print_help() -> None:
    from rte.cli.help import print_table

    sections = {
        title: [(each.flags, each.value, each.help) for each in group]
        for title, group in options.SECTIONS.items()
    }
    epilog = "'man rte-submit' has the details."
    print_table("rte submit", "[OPTIONS] SCRIPT|PROGRAM [ARGS]...", _SUMMARY, sections, epilog)
