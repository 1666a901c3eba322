"""What Init and Finalize share with the chapters below them."""

from __future__ import annotations

import os
from collections.abc import Callable

from rte.mpi.base.constants import ERR_PROC_FAILED, ERR_REVOKED
from rte.mpi.base.errors import Error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol

    class Simulation(Protocol):
        """This rank's side of ``mpirun --simulate``."""

        host: str

        def start_clock(self) -> None: ...
        def hold_clock(self) -> None: ...
        def release_clock(self) -> None: ...
        def wtime(self) -> float: ...
        def finish(self) -> None: ...


finalizers: list[Callable[[], None]] = []  # run by Finalize, called or implied; the latest first
is_ending = False
simulation: Simulation | None = None


def run_finalizers() -> None:
    global is_ending
    is_ending = True
    while finalizers:
        try:
            finalizers.pop()()
        except Error as failure:  # Finalize succeeds whoever has failed
            if failure not in (ERR_PROC_FAILED, ERR_REVOKED):
                raise


def host_name() -> str:
    return simulation.host if simulation else os.uname().nodename
