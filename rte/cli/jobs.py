"""``rte ps``, ``rte stacks`` and ``rte kill``: batch jobs, and the mpiruns of this host."""

from __future__ import annotations

from typing import Annotated

import typer

from rte.cli import listings
from rte.cli.arguments import AsJson
from rte.cli.printing import print_json

_JOB = typer.Argument(
    metavar="JOB", help="A job's id, Slurm's id for it, or its mpirun's pid.", show_default=False
)
JobName = Annotated[str | None, _JOB]


def ps(job: JobName = None, as_json: AsJson = False) -> None:
    """List your running jobs, with each rank's host, pid, CPU, memory and MPI call."""
    from rte.batch import inspection  # here, or every command would wait for psutil

    jobs = inspection.ps(job)
    if as_json:
        print_json(jobs=jobs)
    else:
        print("\n\n".join(map(listings.ranks, jobs)) or "You have no job running on this host.")


def stacks(job: JobName = None, as_json: AsJson = False) -> None:
    """Show the Python stacks of a job's ranks, equal ones merged."""
    from rte.batch import inspection
    from rte.launcher.head.stacks import render

    groups = inspection.stacks(job)
    if as_json:  # a title only says `ranks` again, in words
        print_json(stacks=[{k: v for k, v in each.items() if k != "title"} for each in groups])
    else:
        typer.echo(render(groups))


def kill(job: Annotated[str, _JOB], as_json: AsJson = False) -> None:
    """End a job as SIGTERM to its mpirun does, and wait until it has gone."""
    from rte.batch import inspection

    name, pid = inspection.kill(job)
    if as_json:
        print_json(id=name, pid=pid)
    else:
        print(f"Job {name} has ended.")
