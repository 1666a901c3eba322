"""The commands for batch jobs that have been submitted, and for the pool of hosts."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from rte.batch import ledger, pool, presence, views
from rte.batch.jobs import Jobs, status_of
from rte.batch.model import LOCAL, SLURM, JobId
from rte.batch.store import Store
from rte.cli import listings
from rte.errors import UsageError, quoted

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
_JOB = typer.Argument(metavar="JOB", help="Such as 17, or 17_3 for a task.", show_default=False)
OneJob = Annotated[str, _JOB]
SomeJobs = Annotated[list[str], _JOB]
AnyJobs = Annotated[list[str] | None, _JOB]
Hosts = Annotated[list[str], typer.Argument(metavar="HOST", show_default=False)]

pool_app = typer.Typer(help="Choose the hosts of the embedded queue.", no_args_is_help=True)


def queue(names: AnyJobs = None, as_json: AsJson = False) -> None:
    """List the jobs that are running, and those that wait with why they do."""
    listings.print_queue(_ids(names), as_json)


def status(name: OneJob, as_json: AsJson = False) -> None:
    """Show all that is known of a job."""
    with Jobs() as jobs:
        tasks = jobs.listed(_ids([name]))
    print(listings.as_json(tasks) if as_json else "\n\n".join(map(listings.status, tasks)))


def wait(names: AnyJobs = None, as_json: AsJson = False) -> None:
    """Wait for jobs, or for all that are queued, and exit with the first bad status."""
    with Jobs() as jobs:
        ids = _ids(names) or jobs.active()
        jobs.wait(ids)
        tasks = jobs.listed(ids) if ids else []
    if as_json:
        print(listings.as_json(tasks))
    listings.complain(tasks)
    raise typer.Exit(status_of(tasks))


def cancel(names: SomeJobs, as_json: AsJson = False) -> None:
    """Take jobs out of the queue, or end them, and wait until they have gone."""
    with Jobs() as jobs:
        jobs.cancel(_ids(names))
        if as_json:
            print(listings.as_json(jobs.listed(_ids(names))))


def logs(
    name: OneJob,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until it ends.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print a job's output."""
    with Jobs() as jobs:
        pieces = jobs.output(JobId.parse(name), follow)
        if as_json:
            print(json.dumps({"id": name, "output": b"".join(pieces).decode(errors="replace")}))
        for piece in pieces:
            sys.stdout.buffer.write(piece)
            sys.stdout.buffer.flush()


def history(names: AnyJobs = None, as_json: AsJson = False) -> None:
    """List the jobs that have ended, with the cause, wall time, CPU time and peak memory."""
    with Jobs() as jobs:
        tasks = jobs.listed(_ids(names), f"NOT {ledger.IS_ACTIVE}")
    print(
        listings.as_json(tasks)
        if as_json
        else listings.history(tasks)
        if tasks
        else "No job has ended."
    )


def nodes(
    on: Annotated[str, typer.Option("--on", help="local or slurm.")] = LOCAL,
    via: Annotated[str | None, typer.Option("--via", help="Slurm's login host.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the hosts, with their slots, load and free memory."""
    if on not in (LOCAL, SLURM):
        raise UsageError(f"--on takes local or slurm, not {quoted(on)}.")
    with Jobs() as jobs:
        if via or on == SLURM:
            from rte.batch import slurm

            found = slurm.nodes(jobs.shell(via))
            print(json.dumps({"nodes": found}) if as_json else listings.nodes(found))
        else:
            pool.check(jobs.store)
            _show_pool(jobs.store, as_json)


@pool_app.command("set")
def pool_set(
    hostfile: Annotated[str | None, typer.Argument(help="As for mpirun.")] = None,
    skip_busy: Annotated[
        bool | None,
        typer.Option("--skip-busy/--no-skip-busy", help="Leave out cores that others are using."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make the hosts of a hostfile the pool."""
    if hostfile is None and skip_busy is None:
        raise UsageError("There is nothing to set.", "Give a hostfile, --skip-busy, or both.")
    with Store() as store:
        if hostfile is not None:
            pool.replace(store, pool.read_hostfile(hostfile))
        if skip_busy is not None:
            with store.writing():
                store.configure("skip_busy", skip_busy)
        if skip_busy or hostfile is None:
            pool.check(store)
        _show_pool(store, as_json)


@pool_app.command("reset")
def pool_reset(as_json: AsJson = False) -> None:
    """Go back to all the cores of this host, and no other."""
    with Store() as store:
        pool.replace(store, None)
        with store.writing():
            store.configure("skip_busy", False)
        _show_pool(store, as_json)


@pool_app.command("drain")
def pool_drain(hosts: Hosts, as_json: AsJson = False) -> None:
    """Start no more jobs on these hosts. Those that run there go on."""
    with Store() as store:
        pool.drain(store, hosts, True)
        _show_pool(store, as_json)


@pool_app.command("resume")
def pool_resume(hosts: Hosts, as_json: AsJson = False) -> None:
    """Take drained hosts back."""
    with Store() as store:
        pool.drain(store, hosts, False)
        _show_pool(store, as_json)


def _show_pool(store: Store, as_json: bool) -> None:
    with store.reading():
        found, work = views.nodes(store), ledger.has_work(store)
    if work:
        presence.wake(store.path)
    print(json.dumps({"nodes": found}) if as_json else listings.nodes(found))


def _ids(names: Sequence[str] | None) -> list[JobId]:
    return [JobId.parse(name) for name in names or ()]
