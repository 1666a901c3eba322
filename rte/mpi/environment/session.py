"""Sessions: the use of MPI by a library, whether or not the program has called Init."""

from typing import Final, Self

from rte.mpi.base.constants import ERR_ARG
from rte.mpi.binding.core import process
from rte.mpi.binding.core.handle import predefine
from rte.mpi.binding.core.rank_map import RankMap, world
from rte.mpi.context.group import Group
from rte.mpi.environment import init
from rte.mpi.p2p.buffering import BufferingMethods
from rte.mpi.runtime.errhandler import Errhandler, Fallible, HasErrhandler
from rte.mpi.runtime.info import INFO_NULL, Info, hints_in


class SessionState(Fallible):
    attached_buffer: object = None

    def __init__(self, hints: dict[str, str]) -> None:
        self.hints = {"thread_level": "MPI_THREAD_MULTIPLE", **hints}
        self.psets = {"mpi://WORLD": world(), "mpi://SELF": RankMap([process.me])}


class Session(BufferingMethods, HasErrhandler):
    """Access to MPI through named sets of processes."""

    _kind = "SESSION"

    @classmethod
    def Init(cls, info: Info = INFO_NULL, errhandler: Errhandler | None = None) -> Self:
        """Start a session. Before MPI.Init, the first waits for all ranks to start theirs."""
        init.start_runtime()
        session = cls._of(SessionState(hints_in(info)))
        if errhandler is not None:
            session.Set_errhandler(errhandler)
        init.sessions.add(session._state)
        return session

    def Finalize(self) -> None:
        """End the session. The process leaves the job when it exits."""
        init.sessions.discard(self._live())
        self._destroy()

    def free(self) -> None:
        """Call Finalize, unless the handle is null."""
        if self:
            self.Finalize()

    def Get_info(self) -> Info:
        """Return its hints, and its thread level."""
        return Info.Create(self._live().hints)

    def Get_num_psets(self, info: Info = INFO_NULL) -> int:
        """Return the number of process sets."""
        return len(self._live().psets)

    def Get_nth_pset(self, n: int, info: Info = INFO_NULL) -> str:
        """Return the name of a process set."""
        state: SessionState = self._live()
        if not 0 <= n < len(state.psets):
            raise state.fail(ERR_ARG, f"there is no process set {n} among {len(state.psets)}")
        return list(state.psets)[n]

    def Get_pset_info(self, pset_name: str) -> Info:
        """Return what is known of a process set: its ``mpi_size``."""
        return Info.Create({"mpi_size": str(len(self._pset(pset_name)))})

    def Create_group(self, pset_name: str) -> Group:
        """Return the group of a process set."""
        return Group._having(self._pset(pset_name))

    def _pset(self, name: str) -> RankMap:
        state: SessionState = self._live()
        if name not in state.psets:
            raise state.fail(ERR_ARG, f"{name!r} is not one of {', '.join(state.psets)}")
        return state.psets[name]


SESSION_NULL: Final = predefine("SESSION_NULL", Session())
