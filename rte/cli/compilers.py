"""``rte cc``, ``rte c++`` and ``rte fort``: a compiler, with the flags for rte's C library."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence

from rte.base import libmpi
from rte.base.errors import RteError

_VARIABLES = {"cc": "RTE_CC", "c++": "RTE_CXX", "fort": "RTE_FC"}  # not CC, which may name us
_OURS = "-lrte-mpi"
_SHOW = "-show"
_STOPS_BEFORE_LINKING = {"-c", "-E", "-S", "-M", "-MM", "-fsyntax-only"}
_MPICH_WRAPPERS = "mpifort", "mpifort.mpich", "mpif90"
_FORTRAN_LIBRARIES = {"-lmpifort", "-lmpichfort"}


def run(language: str, words: Sequence[str]) -> int:
    given = [word for word in words if word != _SHOW]
    compiler, compiling, linking = _fortran() if language == "fort" else _c(language)
    variable = _VARIABLES[language]
    has_input = any(word == "-" or not word.startswith("-") for word in given)  # `-v` has none
    if not (has_input or _SHOW in words) or _STOPS_BEFORE_LINKING.intersection(given):
        linking = []
    command = [*_chosen(variable, compiler), *compiling, *given, *linking]
    if _SHOW in words:
        print(shlex.join(command))
        return 0
    try:
        os.execvp(command[0], command)
    except OSError as error:
        raise RteError(
            f"the compiler {command[0]} cannot be run: {error.strerror}.",
            remedy=f"Install it, or name another in {variable}.",
        ) from None


def _chosen(variable: str, default: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, "")) or [default]
    except ValueError as error:
        raise RteError(f"{variable} is no command: {error}.", "Mend its quotes.") from None


def _search(*directories: str) -> list[str]:
    return [flag for each in directories for flag in (f"-L{each}", f"-Wl,-rpath,{each}")]


def _c(compiler: str) -> tuple[str, list[str], list[str]]:
    return compiler, [f"-I{libmpi.HEADERS}"], [*_search(libmpi.DIRECTORY), _OURS]


def _fortran() -> tuple[str, list[str], list[str]]:
    """MPICH's binding must find ours loaded, under either name, though only it makes C calls."""
    compiler, *flags = _mpichs_fortran_command()
    compiling = [flag for flag in flags if flag.startswith(("-I", "-fallow-"))]
    directories = dict.fromkeys(flag[2:] for flag in flags if flag.startswith("-L"))
    linking = [
        *_search(libmpi.DIRECTORY, *directories),
        "-Wl,--no-as-needed",
        *_FORTRAN_LIBRARIES.intersection(flags),
        _OURS,
    ]
    return compiler, list(dict.fromkeys(compiling)), linking


def _mpichs_fortran_command() -> list[str]:
    named = os.environ.get("RTE_MPIFORT")
    for wrapper in filter(None, map(shutil.which, [named] if named else _MPICH_WRAPPERS)):
        shown = subprocess.run([wrapper, _SHOW], capture_output=True, text=True, check=False)
        if _FORTRAN_LIBRARIES.intersection(shown.stdout.split()):
            return shlex.split(shown.stdout)
    raise RteError(
        "rte fort needs the Fortran modules and library of an MPICH, and "
        + (
            f"RTE_MPIFORT={named} is no mpifort of one."
            if named
            else "no mpifort on PATH has them."
        ),
        remedy="Install MPICH with Fortran, and put its mpifort on PATH or in RTE_MPIFORT.",
    )
