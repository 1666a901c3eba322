"""The ``rte`` command."""

from __future__ import annotations

import gc
import sys

from rte.base import shutdown
from rte.base.errors import UsageError, quoted
from rte.cli import mpirun

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def main() -> NoReturn:
    shutdown.exit_after(_dispatch)


def _dispatch() -> int:
    if sys.argv[1:2] == ["run"]:  # it has mpirun's grammar, and must start as fast
        return mpirun.run(sys.argv[2:], "rte run")
    gc.set_threshold(50_000)  # collecting among fresh modules, or a long listing, finds nothing
    if sys.argv[1:2] == ["submit"]:
        from rte.cli import submit

        return mpirun.reporting("rte", lambda: submit.run(sys.argv[2:]))
    if sys.argv[1:2] in (["cc"], ["c++"], ["fort"]):  # all their words are the compiler's
        from rte.cli import compilers

        return mpirun.reporting("rte", lambda: compilers.run(sys.argv[1], sys.argv[2:]))
    if sys.argv[1:2] == ["sbatch"]:
        from rte.batch.sbatch.submitting import sbatch

        return mpirun.reporting("rte", lambda: sbatch(sys.argv[2:]))
    if sys.argv[1:] in (["queue"], ["queue", "--json"]):  # typer takes as long as 10,000 rows
        from rte.cli.listings import print_queue

        return mpirun.reporting("rte", lambda: print_queue([], "--json" in sys.argv))
    if sys.argv[1:2] == ["_batch"]:  # from a script for Slurm, which knows of no interpreter
        from rte.batch.__main__ import main as step

        return mpirun.reporting("rte", lambda: step(sys.argv[2:]))
    return mpirun.reporting("rte", _typer)


def _typer() -> int:
    first = "".join(sys.argv[1:2])
    if first.endswith(".py") or first in ("-n", "-np", "python", "python3"):
        raise UsageError(
            f"there is no command {quoted(first)}.",
            remedy="To launch a program, write 'rte run'; to queue it, 'rte submit'.",
        )
    from rte.cli.app import app

    return int(app())
