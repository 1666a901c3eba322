"""``mpirun --help``: the option table, laid out by typer."""

from __future__ import annotations

from typing import Any

import typer
from typer.core import TyperCommand

from rte.cli.options import SECTIONS

_SUMMARY = """Run a parallel program: a Python file, 'python ...', or any executable.

\b
  mpirun -n 4 prog.py
  mpirun -n 8 --hostfile hosts python -m package.module
  mpirun -n 1 server.py : -n 7 client.py
"""
_EPILOG = "Flags take one dash or two. 'man mpirun' has the details."


class _Command(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, options in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [
                        (f"{', '.join(each.flags.split())} {each.values}", each.help)
                        for each in options
                    ],
                    col_max=26,
                )


def print_help(command: str) -> None:
    app = typer.Typer(add_completion=False, rich_markup_mode=None)

    @app.command(
        cls=_Command,
        help=_SUMMARY,
        epilog=_EPILOG,
        options_metavar="[FLAGS] PROGRAM [ARGS] [: [FLAGS] PROGRAM [ARGS]]...",
        context_settings={"max_content_width": 100},
    )
    def mpirun() -> None: ...

    app(["--help"], prog_name=command, standalone_mode=False)
