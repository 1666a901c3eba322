"""``mpirun --help`` and ``rte submit --help``: a table of options, laid out by typer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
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


def print_help(command: str) -> None:
    sections = {
        title: [(each.flags, each.values, each.help) for each in options]
        for title, options in SECTIONS.items()
    }
    usage = "[FLAGS] PROGRAM [ARGS] [: [FLAGS] PROGRAM [ARGS]]..."
    print_table(command, usage, _SUMMARY, sections, _EPILOG)


def print_table(
    command: str,
    usage: str,
    summary: str,
    sections: Mapping[str, Sequence[tuple[str, str, str]]],
    epilog: str,
) -> None:
    """A row has an option's spellings, the name of its value, and its help."""

    class Command(TyperCommand):
        def format_options(self, ctx: Any, formatter: Any) -> None:
            for title, rows in sections.items():
                with formatter.section(title):
                    terms = [(f"{', '.join(row[0].split())} {row[1]}", row[2]) for row in rows]
                    formatter.write_dl(terms, col_max=26)

    app = typer.Typer(add_completion=False, rich_markup_mode=None)

    @app.command(
        cls=Command,
        help=summary,
        epilog=epilog,
        options_metavar=usage,
        context_settings={"max_content_width": 100},
    )
    def only() -> None: ...

    app(["--help"], prog_name=command, standalone_mode=False)
