"""Starting MPI from C, where errors are fatal until the program says otherwise."""

from __future__ import annotations

from rte.mpi.abi.calls.public import MPI
from rte.mpi.base import parameters
from rte.mpi.comm.communicator import COMM_SELF, COMM_WORLD
from rte.mpi.dynamic import parents
from rte.mpi.environment import init, rc
from rte.mpi.runtime.errhandler import ERRORS_ARE_FATAL, Errhandler
from rte.mpi.runtime.info import Info

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def initialize(required: int) -> int:
    provided = init.Init_thread(required)
    asked = parameters.parameter("mpi_initial_errhandler").lower()
    for state in filter(None, (COMM_WORLD._state, COMM_SELF._state, parents.comm)):
        state.errhandler = rc._INITIAL.get(asked, ERRORS_ARE_FATAL)._state
    return provided


def open_session(info: Info, errhandler: Errhandler) -> Any:
    return MPI.Session.Init(info, errhandler or ERRORS_ARE_FATAL)
