"""What a program can ask about its job and this library."""

import os
from functools import cache

from rte.mpi import derivation, errors, launcher, process
from rte.mpi.attributes import predefined_keyval
from rte.mpi.constants import ANY_SOURCE
from rte.mpi.hints import Final
from rte.mpi.info import Info

__all__ = [
    "APPNUM", "IO", "LASTUSEDCODE", "TAG_UB", "UNIVERSE_SIZE", "WTIME_IS_GLOBAL",
    "Get_abi_fortran_info", "Get_abi_info", "Get_abi_version", "Get_hw_resource_info",
]  # fmt: skip


@cache
def _from_launcher(request: str, field: str) -> int | None:
    answer = int(launcher.registry.ask(request).get(field, -1)) if launcher.registry else -1
    return answer if answer >= 0 else None


def _universe_size() -> int | None:
    """A plain ``python`` may spawn onto the cores of its own host."""
    if launcher.registry:
        return _from_launcher("get_universe_size", "size")
    return len(os.sched_getaffinity(0))


def _share_a_clock() -> bool:
    return all(member.host == process.me.host for member in process.world)


TAG_UB: Final = predefined_keyval("COMM", lambda _: 0x7FFF_FFFF)
IO: Final = predefined_keyval("COMM", lambda _: ANY_SOURCE)
WTIME_IS_GLOBAL: Final = predefined_keyval("COMM", lambda _: int(_share_a_clock()))
UNIVERSE_SIZE: Final = predefined_keyval("COMM", lambda _: _universe_size())
APPNUM: Final = predefined_keyval("COMM", lambda _: _from_launcher("get_appnum", "appnum"))
LASTUSEDCODE: Final = predefined_keyval("COMM", lambda _: max(errors.classes.values()))


def Get_hw_resource_info() -> Info:
    """Return the kinds of hardware that Split_type knows, each with whether we lie within one."""
    return Info.Create({derivation.HOST_RESOURCE: "true"})


def Get_abi_version() -> tuple[int, int]:
    """Return (-1, -1), which says that the standard's binary interface is not offered."""
    return -1, -1


def Get_abi_info() -> Info:
    """Return the sizes of the standard's integer types."""
    return Info.Create({f"mpi_{name}_size": "8" for name in ("aint", "count", "offset")})


def Get_abi_fortran_info() -> Info:
    """Return a null Info, as there are no Fortran bindings."""
    return Info()
