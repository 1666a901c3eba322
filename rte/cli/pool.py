"""``rte nodes`` and ``rte pool``: the hosts that batch jobs run on."""

from __future__ import annotations

from typing import Annotated

import typer

from rte.base.errors import UsageError, quoted
from rte.batch.embedded import pool
from rte.batch.jobs import Jobs
from rte.batch.model import LOCAL, SLURM
from rte.cli.arguments import AsJson
from rte.cli.listings import print_nodes

Hosts = Annotated[
    list[str], typer.Argument(metavar="HOST", help="As 'rte nodes' names it.", show_default=False)
]

app = typer.Typer(help="Choose the hosts of the embedded queue.", no_args_is_help=True)


def nodes(
    on: Annotated[str, typer.Option("--on", metavar="SCHEDULER", help="local or slurm.")] = LOCAL,
    via: Annotated[
        str | None, typer.Option("--via", metavar="HOST", help="Slurm's login host.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the hosts, with their slots, load and free memory."""
    if on.lower() not in (LOCAL, SLURM):
        raise UsageError(f"--on takes local or slurm, not {quoted(on)}.")
    with Jobs() as jobs:
        print_nodes(jobs.nodes(on.lower(), via), as_json)


@app.command("set")
def configure(
    hostfile: Annotated[
        str | None, typer.Argument(metavar="HOSTFILE", help="As for mpirun.", show_default=False)
    ] = None,
    skip_busy: Annotated[
        bool | None,
        typer.Option("--skip-busy/--no-skip-busy", help="Leave out cores that others are using."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make the hosts of a hostfile the pool."""
    if hostfile is None and skip_busy is None:
        raise UsageError("there is nothing to set.", "Give a hostfile, --skip-busy, or both.")
    with Jobs() as jobs:
        pool.configure(jobs.store, hostfile, skip_busy)
        print_nodes(jobs.pool(), as_json)


@app.command()
def reset(as_json: AsJson = False) -> None:
    """Go back to all the cores of this host, and no other."""
    with Jobs() as jobs:
        pool.reset(jobs.store)
        print_nodes(jobs.pool(), as_json)


@app.command()
def drain(hosts: Hosts, as_json: AsJson = False) -> None:
    """Start no more jobs on these hosts. Those that run there go on."""
    with Jobs() as jobs:
        pool.drain(jobs.store, hosts, True)
        print_nodes(jobs.pool(), as_json)


@app.command()
def resume(hosts: Hosts, as_json: AsJson = False) -> None:
    """Take drained hosts back."""
    with Jobs() as jobs:
        pool.drain(jobs.store, hosts, False)
        print_nodes(jobs.pool(), as_json)
