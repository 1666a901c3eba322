"""Ends the job when a rank on our runtime starts another MPI, in which it would be rank 0 of 1.

Loading such a library is no fault: many, like HDF5, work without ever starting their MPI.
"""

from __future__ import annotations

import os
import sys

from rte.base import interposer, late_libraries, libmpi
from rte.base.after_import import after_import
from rte.mpi.base import pmi_session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_STARTS = ("MPI_Init", "MPI_Init_thread", "MPI_Session_init")


def forbid() -> None:
    os.register_at_fork(after_in_child=late_libraries.leave_alone)  # a worker is no rank
    if not _is_fault():
        return
    if interposer.program_links_rte():  # the other's users would call ours, with its handles
        for path in interposer.other_mpis():
            _end("has also loaded", path)
    interposer.forbid(lambda path: _end("is about to start", path), _explain_exit)
    if "mpi4py.MPI" in sys.modules:
        # mpi4py would have started it. Told no, a library starts it, or does all the work alone.
        interposer.forbid_questions(lambda path: _end("a library wants", path))
    after_import("ctypes", _redirect)


def check_none_started() -> None:
    """For a start that went round the interposer, as through CFFI or ``RTLD_DEEPBIND``."""
    for path, is_started in interposer.other_mpis().items() if _is_fault() else ():
        if is_started:
            _end("has started", path)


def _is_fault() -> bool:
    if not pmi_session.registry or late_libraries.is_left_alone():
        return False
    return pmi_session.registry.size > 1 or libmpi.VARIABLE in os.environ


def _remedy() -> str:
    remedy = "with `mpirun --mpi system`, and import MPI from mpi4py."
    if libmpi.VARIABLE in os.environ or interposer.program_links_rte():
        return f"Build all its libraries with `rte cc` or for MPICH. Or run {remedy}"
    return f"Run with `mpirun --mpi rte` if that is an MPICH. Or run {remedy}"


def _end(verb: str, path: bytes) -> NoReturn:
    ours = pmi_session.registry and pmi_session.registry.ours
    alone = "pass --pmi none" if ours else "set RTE_ALLOW_SECOND_MPI=1"
    pmi_session.abort(
        1,
        f"it runs on rte's MPI, and {verb} {os.path.realpath(os.fsdecode(path))}, "
        f"where each rank is rank 0 of 1.\n  {_remedy()} "
        f"If ranks are meant to use that library alone, {alone}.",
    )


def _explain_exit() -> None:
    """A library that counts on mpi4py to have started its MPI exits at its first call."""
    if unstarted := [path for path, started in interposer.other_mpis().items() if not started]:
        path = os.path.realpath(os.fsdecode(unstarted[0]))
        text = f"rte: this rank runs on rte's MPI, so nothing has started {path}."
        print(text, _remedy(), file=sys.stderr, flush=True)


def _redirect(ctypes: Any) -> None:
    """ctypes asks one library for a function, and so would never meet the interposer."""

    def is_other_mpi(library: Any) -> bool:
        return hasattr(library, "PMPI_Initialized") and not hasattr(library, "rte_libmpi")

    def get_function(library: Any, name: Any) -> Any:
        function = original(library, name)
        if str(name).removeprefix("P") in _STARTS and is_other_mpi(library):
            return original(ctypes.CDLL(interposer.__file__), name)
        return function

    if hasattr(ctypes, "CDLL"):  # unless a file of the program's has that name
        original = ctypes.CDLL.__getitem__
        ctypes.CDLL.__getitem__ = get_function
