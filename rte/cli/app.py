"""The subcommands of ``rte``. Each is a function in a module of its own, added here by one line."""

from __future__ import annotations

from typing import Annotated

import typer

from rte import __version__
from rte.cli import check, info, jobs, pool, queue, report, scale, trace

app = typer.Typer(
    help="Launch and inspect parallel Python jobs.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"rte {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", "-V", callback=_print_version, help="Print the version.")
    ] = False,
) -> None: ...


@app.command()
def run() -> None:
    """Run a parallel program, exactly as mpirun does."""
    # Listed for the help alone: `rte.cli.main` hands its words to mpirun before typer is loaded.


@app.command()
def submit() -> None:
    """Queue a job, here or on Slurm, and print its id."""
    # Likewise.


@app.command()
def sbatch() -> None:
    """Queue a Slurm script here, with the command line of sbatch."""
    # Likewise.


@app.command("fort", help="Likewise for Fortran, with an installed MPICH's modules.")
@app.command("c++", help="Likewise for C++.")
@app.command("cc", help="Compile and link a C program with rte's MPI.")
def compile_(show: Annotated[bool, typer.Option("-show")] = False) -> None:
    """These too are listed for the help alone."""


# The list of commands cuts a docstring short at 80 columns, so most have a summary for it.
queue.add_commands(app)
app.command()(pool.nodes)
app.add_typer(pool.app, name="pool")
app.command()(info.info)
app.command(short_help="List your running jobs, and what each rank waits for.")(jobs.ps)
app.command()(jobs.stacks)
app.command(short_help="End a running job.")(jobs.kill)
app.command(short_help="Check that hosts are ready.", context_settings=check.SETTINGS)(check.check)
app.add_typer(trace.app, name="trace")
app.command(short_help="Write a page that says why a traced job was slow.")(report.report)
app.command(short_help="Predict a program's time at several sizes.", cls=scale.Command)(scale.scale)
