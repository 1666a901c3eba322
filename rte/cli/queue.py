"""The commands for batch jobs that have been submitted."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any

import typer

from rte.base.errors import RteError, UsageError, quoted
from rte.base.text import whole
from rte.batch import options
from rte.batch.jobs import Jobs, status_of
from rte.batch.model import CANCELLED, COMPLETED, FAILED, LOST, TIMEOUT, JobId
from rte.cli import listings
from rte.cli.arguments import AsJson
from rte.cli.printing import print_json

_ENDED = COMPLETED, FAILED, TIMEOUT, CANCELLED, LOST
_JOB = typer.Argument(metavar="JOB", help="Such as 17, or 17_3 for a task.", show_default=False)
OneJob = Annotated[str, _JOB]
SomeJobs = Annotated[list[str], _JOB]
AnyJobs = Annotated[list[str] | None, _JOB]


def _option(flag: str, value: str, help: str) -> Any:
    return typer.Option(flag, metavar=value, help=help, show_default=False)


def add_commands(app: typer.Typer) -> None:
    """The list of commands cuts a docstring short at 80 columns, so each has a summary for it."""
    app.command(short_help="List the batch jobs that run or wait.")(queue)
    app.command(short_help="Show all that is known of a batch job.")(status)
    app.command(short_help="Wait for batch jobs, and exit with their status.")(wait)
    app.command(short_help="Take batch jobs out of the queue, or end them.")(cancel)
    app.command(short_help="Print a batch job's output.")(logs)
    app.command(short_help="List the batch jobs that have ended.")(history)
    app.command(short_help="Keep batch jobs from starting.")(hold)
    app.command(short_help="Let held batch jobs start.")(release)
    app.command(short_help="Change a batch job's time limit, priority or throttle.")(update)
    app.command(short_help="Run a batch job's failed tasks again.")(rerun)
    app.command(short_help="Stop batch jobs, and put them back in the queue.")(requeue)


def queue(names: AnyJobs = None, as_json: AsJson = False) -> None:
    """List the jobs that are running, and those that wait with why they do."""
    listings.print_queue(_ids(names), as_json)


def status(name: OneJob, as_json: AsJson = False) -> None:
    """Show all that is known of a job. An array is summed up first."""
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


def cancel(
    names: AnyJobs = None,
    every: Annotated[bool, typer.Option("--all", help="All that run or wait.")] = False,
    as_json: AsJson = False,
) -> None:
    """Take jobs out of the queue, or end them, and wait until they have gone."""
    if every == bool(names):
        raise UsageError("cancel takes the ids of jobs, or else --all.")
    with Jobs() as jobs:
        if ids := _ids(names) or jobs.active():
            jobs.cancel(ids)
        if as_json:
            print_json(jobs=jobs.listed(ids) if ids else [])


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


def history(
    names: AnyJobs = None,
    state: Annotated[
        str | None, _option("--state", "STATES", "Only these, such as failed,timeout.")
    ] = None,
    name: Annotated[
        str | None, _option("--name", "PATTERN", "Only such names, as 'train*'.")
    ] = None,
    host: Annotated[str | None, _option("--host", "HOST", "Only those that ran there.")] = None,
    since: Annotated[
        str | None, _option("--since", "TIME", "Only those that ended within, say, 2h or 7d.")
    ] = None,
    last: Annotated[str | None, _option("--last", "N", "Only the N that ended last.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the jobs that have ended, with the cause, wall time, CPU time and peak memory."""
    states = _ENDED if state is None else [each.strip() for each in state.lower().split(",")]
    if unknown := [each for each in states if each not in _ENDED]:
        raise UsageError(f"--state takes {', '.join(_ENDED)}; not {quoted(unknown[0])}.")
    earliest = 0 if since is None else time.time() - _read("--since", since, like="--time")
    most = None if last is None else _count("--last", last)
    with Jobs() as jobs:
        tasks = [
            task
            for task in jobs.listed(_ids(names), ended=True)
            if task["state"] in states
            and task["ended"] >= earliest
            and (name is None or name == task["name"] or fnmatchcase(task["name"], name))
            and (host is None or host.lower() in map(str.lower, task["hosts"]))
        ]
    if most is not None:
        latest = {task["id"] for task in sorted(tasks, key=lambda task: -task["ended"])[:most]}
        tasks = [task for task in tasks if task["id"] in latest]
    listings.print_tasks(tasks, as_json, listings.history)


def hold(names: SomeJobs, as_json: AsJson = False) -> None:
    """Keep the tasks that wait from starting, until they are released."""
    from rte.batch import control  # here, or every command would wait for it

    _change(control.hold, names, as_json)


def release(names: SomeJobs, as_json: AsJson = False) -> None:
    """Let held tasks start."""
    from rte.batch import control

    _change(control.release, names, as_json)


def update(
    names: SomeJobs,
    limit: Annotated[
        str | None, _option("--time", "TIME", "The time limit, counted from a task's start.")
    ] = None,
    priority: Annotated[
        str | None, _option("--priority", "N", "A higher one starts first.")
    ] = None,
    throttle: Annotated[
        str | None, _option("--throttle", "N", "How many of an array run at once; 0 is any.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Change tasks that wait or run, or that have failed and are to be rerun."""
    from rte.batch import control

    changes = {
        "seconds": None if limit is None else _read("--time", limit),
        "priority": None if priority is None else _read("--priority", priority),
        "throttle": None if throttle is None else _count("--throttle", throttle),
    }
    if all(value is None for value in changes.values()):
        raise UsageError("there is nothing to update.", "Give --time, --priority or --throttle.")
    _change(control.update, names, as_json, **changes)


def rerun(
    names: SomeJobs,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Take the script and its modules as they are now.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Queue again, under the same ids, the tasks that ended without success."""
    from rte.batch import control

    _change(control.rerun, names, as_json, fresh=fresh)


def requeue(names: AnyJobs = None, as_json: AsJson = False) -> None:
    """Stop running tasks and put them back in the queue. Inside a job, JOB may be left out."""
    from rte.batch import control
    from rte.batch.reports import ask_supervisor

    if names:
        _change(control.requeue, names, as_json)
    elif not ask_supervisor({"request": "requeue"}):
        raise RteError("this is not a batch job's first host.", "Name the job to requeue.")
    elif as_json:
        print_json(jobs=[])


def _change(action: Callable[..., None], names: list[str], as_json: bool, **more: object) -> None:
    with Jobs() as jobs:
        action(jobs, ids := _ids(names), **more)
        if as_json:
            print_json(jobs=jobs.listed(ids))


def _read(flag: str, text: str, like: str | None = None) -> Any:
    """Read a value as ``rte submit`` does."""
    try:
        return options.BY_FLAG[like or flag].read(text)
    except ValueError as wanted:
        raise UsageError(f"{flag} takes {wanted}, not {quoted(text)}.") from None


def _count(flag: str, text: str) -> int:
    if (number := whole(text.strip())) is None:
        raise UsageError(f"{flag} takes a whole number, not {quoted(text)}.")
    return number


def _ids(names: Sequence[str] | None) -> list[JobId]:
    return [JobId.parse(name) for name in names or ()]
