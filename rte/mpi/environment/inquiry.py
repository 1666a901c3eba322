"""What a program can ask about its job and this library."""

from __future__ import annotations

import os
import time
from functools import cache

from rte import __version__
from rte.mpi.base import errors, pmi_session
from rte.mpi.base.constants import (
    ANY_SOURCE,
    APPNUM,
    IO,
    LASTUSEDCODE,
    SUBVERSION,
    TAG_UB,
    UNIVERSE_SIZE,
    VERSION,
    WTIME_IS_GLOBAL,
)
from rte.mpi.binding.core import clock, process
from rte.mpi.comm import create
from rte.mpi.runtime import lifecycle
from rte.mpi.runtime.attributes import predefine_attribute
from rte.mpi.runtime.info import Info

TYPE_CHECKING = False
if TYPE_CHECKING:
    pass


@cache
def _from_launcher(request: str, field: str) -> int | None:
    answer = int(pmi_session.registry.ask(request).get(field, -1)) if pmi_session.registry else -1
    return answer if answer >= 0 else None


def _universe_size() -> int | None:
    """A plain ``python`` may spawn onto the cores of its own host."""
    if pmi_session.registry:
        return _from_launcher("get_universe_size", "size")
    return len(os.sched_getaffinity(0))


def _share_a_clock() -> bool:
    return len(set(process.hosts)) == 1


predefine_attribute(TAG_UB, "COMM", lambda _: 0x7FFF_FFFF)
predefine_attribute(IO, "COMM", lambda _: ANY_SOURCE)
predefine_attribute(WTIME_IS_GLOBAL, "COMM", lambda _: int(_share_a_clock()))
predefine_attribute(UNIVERSE_SIZE, "COMM", lambda _: _universe_size())
predefine_attribute(APPNUM, "COMM", lambda _: _from_launcher("get_appnum", "appnum"))
predefine_attribute(LASTUSEDCODE, "COMM", lambda _: max(errors.classes.values()))


def Get_hw_resource_info() -> Info:
    """Return the kinds of hardware that Split_type knows, each with whether we lie within one."""
    return Info.Create({create.HOST_RESOURCE: "true"})


def Get_abi_version() -> tuple[int, int]:
    """Return (-1, -1), which says that the standard's binary interface is not offered."""
    return -1, -1


def Get_abi_info() -> Info:
    """Return the sizes of the standard's integer types."""
    return Info.Create({f"mpi_{name}_size": "8" for name in ("aint", "count", "offset")})


def Get_abi_fortran_info() -> Info:
    """Return a null Info, as there are no Fortran bindings."""
    return Info()


def Get_version() -> tuple[int, int]:
    """Return the version of the MPI standard that this follows."""
    return VERSION, SUBVERSION


def Get_library_version() -> str:
    """Return the name and version of this library."""
    return f"rte {__version__}, with MPICH's ABI"  # mpi-pytest picks mpiexec's flags by that name


def get_vendor() -> tuple[str, tuple[int, ...]]:
    """Return the name of this library, and its version as numbers."""
    return "rte", tuple(int(part) for part in __version__.split(".")[:3])


def Get_processor_name() -> str:
    """Return the host's name."""
    return lifecycle.host_name()


def Wtime() -> float:
    """Return seconds since some moment in the past, on a clock that all of a host's ranks share."""
    return lifecycle.simulation.wtime() if lifecycle.simulation else clock.seconds()


def Wtick() -> float:
    """Return the resolution of Wtime, in seconds."""
    return time.get_clock_info("perf_counter").resolution


def Pcontrol(level: int) -> None:
    """Do nothing. The standard leaves the meaning of this call to profilers."""
