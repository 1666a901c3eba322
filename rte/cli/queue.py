"""The commands for batch jobs that have been submitted."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from rte.batch.jobs import Jobs, status_of
from rte.batch.model import JobId
from rte.cli import listings
from rte.cli.arguments import AsJson
from rte.cli.printing import print_json

_JOB = typer.Argument(metavar="JOB", help="Such as 17, or 17_3 for a task.", show_default=False)
OneJob = Annotated[str, _JOB]
SomeJobs = Annotated[list[str], _JOB]
AnyJobs = Annotated[list[str] | None, _JOB]


def add_commands(app: typer.Typer) -> None:
    """The list of commands cuts a docstring short at 80 columns, so each has a summary for it."""
    app.command(short_help="List the batch jobs that run or wait.")(queue)
    app.command(short_help="Show all that is known of a batch job.")(status)
    app.command(short_help="Wait for batch jobs, and exit with their status.")(wait)
    app.command(short_help="Take batch jobs out of the queue, or end them.")(cancel)
    app.command(short_help="Print a batch job's output.")(logs)
    app.command(short_help="List the batch jobs that have ended.")(history)


def queue(names: AnyJobs = None, as_json: AsJson = False) -> None:
    """List the jobs that are running, and those that wait with why they do."""
    listings.print_queue(_ids(names), as_json)


def status(name: OneJob, as_json: AsJson = False) -> None:
    """Show all that is known of a job."""
    with Jobs() as jobs:
        tasks = jobs.listed(_ids([name]))
    listings.print_tasks(tasks, as_json, listings.status)


def wait(names: AnyJobs = None, as_json: AsJson = False) -> None:
    """Wait for jobs, or for all that are queued, and exit with the first bad status."""
    with Jobs() as jobs:
        ids = _ids(names) or jobs.active()
        jobs.wait(ids)
        tasks = jobs.listed(ids) if ids else []
    if as_json:
        print_json(jobs=tasks)
    listings.complain(tasks)
    raise typer.Exit(status_of(tasks))


def cancel(names: SomeJobs, as_json: AsJson = False) -> None:
    """Take jobs out of the queue, or end them, and wait until they have gone."""
    with Jobs() as jobs:
        jobs.cancel(_ids(names))
        if as_json:
            print_json(jobs=jobs.listed(_ids(names)))


def logs(
    name: OneJob,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until it ends.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print a job's output."""
    with Jobs() as jobs:
        pieces = jobs.output(job := JobId.parse(name), follow)
        if as_json:
            print_json(id=str(job), text=b"".join(pieces).decode(errors="replace"))
            return
        for piece in pieces:
            sys.stdout.buffer.write(piece)
            sys.stdout.buffer.flush()


def history(names: AnyJobs = None, as_json: AsJson = False) -> None:
    """List the jobs that have ended, with the cause, wall time, CPU time and peak memory."""
    with Jobs() as jobs:
        listings.print_tasks(jobs.listed(_ids(names), ended=True), as_json, listings.history)


def _ids(names: Sequence[str] | None) -> list[JobId]:
    return [JobId.parse(name) for name in names or ()]
