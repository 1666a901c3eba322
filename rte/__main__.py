"""``python -m rte prog.py``: run an mpi4py program on rte's runtime, under another launcher.

It becomes ``python prog.py`` with the ``sitecustomize`` that mpirun gives its ranks. So the
interpreter itself runs the program, and any Python that the program starts gets the same mpi4py.
"""

import os
import sys
from typing import NoReturn

from rte.launcher.daemon.environment import STARTUP_DIRECTORY

_USAGE = """\
usage: python -m rte (PROGRAM | -m MODULE | -c CODE) [ARGUMENTS]

Runs one process of a program, with rte's runtime as mpi4py.MPI. This is for other launchers:

    srun --mpi=pmi2 python -m rte prog.py

To launch a job, use `mpirun` or `rte run`."""


def _interpreter_options(arguments: list[str]) -> list[str]:
    """Return what came before "-m rte", which may have been written "-um rte" or "-mrte"."""
    *options, last = sys.orig_argv[1 : len(sys.orig_argv) - len(arguments)]
    flags = options.pop() if last == "rte" else last.removesuffix("rte")
    return options if flags == "-m" else [*options, flags.removesuffix("m")]


def _refuse(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(2)


def main(arguments: list[str]) -> None:
    if not arguments:
        _refuse(_USAGE)
    first = arguments[0]
    if first in ("-h", "--help"):
        print(_USAGE)
        return
    if not first.startswith(("-m", "-c")) and not os.path.exists(first):
        _refuse(f"python -m rte: there is no file {first!r}.\n{_USAGE}")
    if sys.flags.ignore_environment or sys.flags.no_site:
        _refuse("python -m rte: it works through sitecustomize, so not under -E, -I or -S.")
    search = filter(None, (STARTUP_DIRECTORY, os.environ.get("PYTHONPATH")))
    os.environ["PYTHONPATH"] = ":".join(search)
    os.environ["RTE_MPI"] = "rte"
    os.environ["RTE_PYTHON_TAG"] = sys.implementation.cache_tag + sys.abiflags
    os.execv(sys.executable, [sys.executable, *_interpreter_options(arguments), *arguments])


if __name__ == "__main__":
    main(sys.argv[1:])
