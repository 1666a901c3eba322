"""The ``rte`` command."""

from __future__ import annotations

import sys

from rte.cli import mpirun


def main() -> int:
    if sys.argv[1:2] == ["run"]:  # it has mpirun's grammar, and must start as fast
        return mpirun.run(sys.argv[2:], "rte run")
    from rte.cli.app import app

    return mpirun.reporting("rte", app)
