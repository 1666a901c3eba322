"""Makes the runtime ready for compiled code that shares its world and its objects."""

from __future__ import annotations

import os

from rte.base import interposer, late_libraries, libmpi
from rte.mpi.base.constants import THREAD_MULTIPLE
from rte.mpi.binding.core import handle
from rte.mpi.environment import init
from rte.mpi.runtime import c_library, diagnosis

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType


def expect() -> None:
    """For the import of ``rte.MPI``."""
    late_libraries.on_load = _admit
    late_libraries.watch()
    if interposer.is_loaded(os.fsencode(libmpi.LIBRARY)):
        _admit()


def c_api() -> ModuleType:
    """Return mpi4py's C API. Whoever asks for it will call C, and may look for an MPI in memory."""
    from rte.mpi.environment import c_api

    if not (c_library.attached or late_libraries.is_left_alone()):
        late_libraries.load(libmpi.LIBRARY)
    return c_api


def _any_thread_may_call() -> bool:
    return bool(init.sessions) or init._thread_level == THREAD_MULTIPLE


diagnosis.any_thread_may_call = _any_thread_may_call


def _admit() -> None:
    """The library's first call may come from a thread, or at a time, that can import nothing."""
    __import__("rte.mpi.abi.bridge")
    handle.share_with_c()
    allow_larger_objects()


def allow_larger_objects() -> None:
    """Cython warns as it imports a class that adds fields to mpi4py's. Filters may be reset."""
    import warnings

    warnings.filterwarnings("ignore", r"mpi4py\.MPI\.\w+ size changed", RuntimeWarning)
