"""``rte scale``: one simulated run for each of several sizes."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from tempfile import NamedTemporaryFile
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from rte.cli import grammar, jobspec
from rte.cli.given import count
from rte.cli.options import BY_SPELLING
from rte.errors import RteError, UsageError

_OWN_FLAGS = {"np": "--np", "n": "--np", "simulate": "--simulate", "plot": "--plot"}
_OWN_SWITCHES = ("--json", "--help", "-h")


class Command(TyperCommand):
    """Its own flags may stand anywhere among mpirun's, and what follows the program is its own."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own: list[str] = []
        mpiruns: list[str] = []
        rest = list(args)
        while rest and rest[0].startswith("-") and rest[0] != "--":
            word = rest.pop(0)
            name, equals, attached = word.lstrip("-").partition("=")
            if word in _OWN_SWITCHES:
                own.append("--help" if word == "-h" else word)
            elif name in _OWN_FLAGS:
                own += [_OWN_FLAGS[name], attached if equals or not rest else rest.pop(0)]
            else:
                wanted = len(BY_SPELLING[name].values.split()) if name in BY_SPELLING else 0
                taken = max(wanted - bool(equals), 0)
                mpiruns, rest = [*mpiruns, word, *rest[:taken]], rest[taken:]
        return super().parse_args(ctx, [*own, "--", *mpiruns, *rest])


def scale(
    words: Annotated[list[str], typer.Argument(metavar="FLAGS_AND_PROGRAM", help="As for mpirun.")],
    sizes: Annotated[
        str, typer.Option("--np", metavar="N,N,...", help="The numbers of ranks to try.")
    ],
    platform: Annotated[str, typer.Option("--simulate", metavar="PLATFORM", help="As for mpirun.")],
    plot: Annotated[
        str, typer.Option("--plot", metavar="FILE", help="Where to write the plot, as SVG.")
    ] = "rte-scale.svg",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Predict a program's time, speed-up and efficiency on a platform, at several sizes.

    For example: rte scale --np 4,16,64 --simulate hosts=16,cores=4 prog.py

    Both figures are relative to the smallest size. The program's own output goes to stderr.
    """
    from rte.sim import scaling

    counts = sorted({count(size, "--np") for size in sizes.split(",")})
    arguments = ["--simulate", platform, *words]
    spec = jobspec.build(grammar.split(["-n", str(counts[0]), *arguments]))
    if len(spec.apps) > 1 or spec.dry_run:
        raise UsageError("rte scale runs one program, and takes neither ':' nor --dry-run.")
    if status := _mpirun(counts[-1], ["--dry-run", "--quiet", *arguments], subprocess.DEVNULL):
        raise typer.Exit(status)  # before any time has gone into the smaller sizes

    runs: list[scaling.Run] = []
    for ranks in counts:
        with NamedTemporaryFile("r") as result:
            if status := _mpirun(ranks, arguments, sys.stderr.fileno(), result.name):
                print(f"rte: the run with --np {ranks} failed.", file=sys.stderr)
                break
            runs.append(scaling.compared(runs, **json.load(result)))
    if runs:
        rows = [run._asdict() for run in runs]
        print(json.dumps({"runs": rows}, indent=2) if as_json else scaling.table(runs), flush=True)
        _write(plot, scaling.plot(runs, f"{shlex.join(spec.apps[0].argv)} on {platform}"))
    raise typer.Exit(status)


def _mpirun(ranks: int, arguments: Sequence[str], stdout: int, result: str = "") -> int:
    command = [sys.executable, "-P", "-m", "rte.cli.mpirun", "-n", str(ranks), *arguments]
    env = os.environ | {"RTE_PREDICTION_FILE": result}
    return subprocess.run(command, stdin=subprocess.DEVNULL, stdout=stdout, env=env).returncode


def _write(path: str, svg: str) -> None:
    try:
        with open(path, "w", encoding="utf-8", errors="replace") as file:
            file.write(svg)
    except OSError as error:
        raise RteError(
            f"cannot write the plot to {path}: {error.strerror}.", "Choose a place with --plot."
        ) from None
    print(f"rte: the plot is in {path}.", file=sys.stderr)
