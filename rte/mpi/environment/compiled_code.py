"""Makes the runtime ready for compiled code that shares its world and its objects."""

from __future__ import annotations

import sys

from rte.base import late_libraries, libmpi
from rte.mpi.base.constants import THREAD_MULTIPLE
from rte.mpi.comm import communicator
from rte.mpi.environment import init
from rte.mpi.runtime import c_library, diagnosis

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

_filter: object = None


def expect() -> None:
    """For the import of ``rte.MPI``."""
    late_libraries.on_load = _admit
    late_libraries.watch()
    if late_libraries.is_loaded():
        _admit()


def c_api() -> ModuleType:
    """Return mpi4py's C API. Whoever asks for it will call C, and may look for an MPI in memory."""
    from rte.mpi.environment import c_api

    if not c_library.attached and late_libraries.can_load():
        late_libraries.load(libmpi.LIBRARY)
    return c_api


def _any_thread_may_call() -> bool:
    return bool(init.sessions) or init._thread_level == THREAD_MULTIPLE


diagnosis.any_thread_may_call = _any_thread_may_call


def _admit() -> None:
    """The library's first call may come from a thread, or at a time, that can import nothing."""
    __import__("rte.mpi.abi.bridge")
    allow_larger_objects()
    if not getattr(sys.modules.get("mpi4py.MPI"), "__file__", "").endswith(".so"):
        _pass_for_mpi4py()


def _pass_for_mpi4py() -> None:
    """Extensions take the classes from there, also under a launcher that has not seen to that."""
    __import__("rte.agent.compat", fromlist=["install"]).install()
    for each in vars(communicator).values():
        if isinstance(each, type) and issubclass(each, communicator.Comm):
            each.__module__ = "mpi4py.MPI"  # by which petsc4py knows a communicator


def allow_larger_objects() -> None:
    """Cython warns as it imports a class that adds fields to mpi4py's. Filters may be reset."""
    import warnings

    global _filter
    if _filter not in warnings.filters[:1]:  # a change has all warnings shown anew
        warnings.filterwarnings("ignore", r"mpi4py\.MPI\.\w+ size changed", RuntimeWarning)
        _filter = warnings.filters[0]
