"""Windows: memory that other ranks can read and write."""

from contextlib import suppress
from operator import attrgetter
from typing import Any, Final, Self

from rte.mpi.base.constants import (
    BOTTOM,
    ERR_COMM,
    ERR_DISP,
    ERR_PROC_FAILED,
    ERR_RMA_ATTACH,
    ERR_RMA_FLAVOR,
    ERR_SIZE,
    PROC_NULL,
    WIN_BASE,
    WIN_CREATE_FLAVOR,
    WIN_DISP_UNIT,
    WIN_FLAVOR_ALLOCATE,
    WIN_FLAVOR_CREATE,
    WIN_FLAVOR_DYNAMIC,
    WIN_FLAVOR_SHARED,
    WIN_MODEL,
    WIN_SIZE,
    WIN_UNIFIED,
)
from rte.mpi.base.errors import Error, error
from rte.mpi.base.integers import whole
from rte.mpi.binding.buffers.memory import buffer
from rte.mpi.binding.core.handle import predefine
from rte.mpi.comm.communicator import COMM_SELF, Intracomm
from rte.mpi.context.group import Group
from rte.mpi.context.state import state_of
from rte.mpi.rma import epochs
from rte.mpi.rma.access import Access
from rte.mpi.rma.state import WinState, window_of
from rte.mpi.runtime.attributes import HasAttributes, delete_attributes, predefine_attribute
from rte.mpi.runtime.errhandler import HasErrhandler
from rte.mpi.runtime.info import INFO_NULL, Info, hints_in

predefine_attribute(WIN_BASE, "WIN", attrgetter("memory.address"))
predefine_attribute(WIN_SIZE, "WIN", attrgetter("memory.nbytes"))
predefine_attribute(WIN_DISP_UNIT, "WIN", lambda state: state.parts[state.comm_state.rank].unit)
predefine_attribute(WIN_CREATE_FLAVOR, "WIN", attrgetter("flavor"))
predefine_attribute(WIN_MODEL, "WIN", lambda _: WIN_UNIFIED)


class Win(Access, epochs.EpochMethods, HasAttributes, HasErrhandler):
    """Memory on each rank of a group, which the others can access without its taking part."""

    @classmethod
    def Create(
        cls, memory: Any, disp_unit: int = 1, info: Info = INFO_NULL, comm: Intracomm = COMM_SELF
    ) -> Self:
        """Make a window of a buffer that each rank has. Displacements count in ``disp_unit``."""
        own = buffer() if memory is None or memory is BOTTOM else buffer.frombuffer(memory)
        return cls._open(WIN_FLAVOR_CREATE, own, disp_unit, info, comm)

    @classmethod
    def Allocate(
        cls, size: int, disp_unit: int = 1, info: Info = INFO_NULL, comm: Intracomm = COMM_SELF
    ) -> Self:
        """Make a window of new, zeroed memory. Within a host, this is the fastest kind."""
        return cls._open(WIN_FLAVOR_ALLOCATE, whole(size), disp_unit, info, comm)

    @classmethod
    def Allocate_shared(
        cls, size: int, disp_unit: int = 1, info: Info = INFO_NULL, comm: Intracomm = COMM_SELF
    ) -> Self:
        """Like Allocate, for ranks of one host: their parts lie in a row, in shared memory."""
        return cls._open(WIN_FLAVOR_SHARED, whole(size), disp_unit, info, comm)

    @classmethod
    def Create_dynamic(cls, info: Info = INFO_NULL, comm: Intracomm = COMM_SELF) -> Self:
        """Make a window to Attach memory to. Its displacements are addresses."""
        return cls._open(WIN_FLAVOR_DYNAMIC, buffer(), 1, info, comm)

    @classmethod
    def _open(
        cls, flavor: int, memory: buffer | int, unit: int, info: Info, comm: Intracomm
    ) -> Self:
        if not isinstance(comm, Intracomm):
            raise error(ERR_COMM, f"{comm!r} is not an Intracomm", TypeError)
        parent, hints = state_of(comm), hints_in(info)
        if isinstance(memory, int) and memory < 0:
            raise parent.fail(ERR_SIZE, f"size is {memory}")
        if whole(unit) < 1:
            raise parent.fail(ERR_DISP, f"disp_unit is {unit}, and must be positive")
        state = WinState(parent, flavor, memory, whole(unit))
        state.hints = hints
        return cls._of(state)

    def Free(self) -> None:
        """Wait until all ranks are here, and give up the window."""
        state = window_of(self)
        epochs.check_freeable(state)
        delete_attributes(self)
        try:
            epochs.wind_up(state)
            state.free()
        except Error as failure:
            if failure == ERR_PROC_FAILED:
                with suppress(Error):
                    Win.Flush_all(self)
                state.free_once_unused()
                self._destroy()
            raise
        self._destroy()

    # Memory

    def tomemory(self) -> buffer:
        """Return this rank's part."""
        return window_of(self).memory[:]

    def Shared_query(self, rank: int) -> tuple[buffer, int]:
        """Return a rank's part, which is empty unless it is shared with us, and its disp_unit.

        PROC_NULL stands for the first rank whose part has a size.
        """
        state = window_of(self)
        if rank == PROC_NULL:
            rank = next((other for other, part in enumerate(state.parts) if part.size), 0)
        epochs.check_rank(state, rank)
        return state.views.get(rank, buffer())[:], state.parts[rank].unit

    def Attach(self, memory: Any) -> None:
        """Add a buffer to a dynamic window."""
        state, own = self._dynamic(), buffer.frombuffer(memory)
        if own.address in state.attached:
            raise state.fail(ERR_RMA_ATTACH, "it is already attached")
        state.note_memory(own)
        state.attach(own.address, own.nbytes)
        state.attached[own.address] = own

    def Detach(self, memory: Any) -> None:
        """Take a buffer out of a dynamic window."""
        state, address = self._dynamic(), buffer(memory).address
        if address not in state.attached:
            raise state.fail(ERR_RMA_ATTACH, "this buffer is not attached")
        state.detach(address)
        del state.attached[address]

    def _dynamic(self) -> WinState:
        state = window_of(self)
        if state.flavor != WIN_FLAVOR_DYNAMIC:
            raise state.fail(ERR_RMA_FLAVOR, "only a window from Create_dynamic has attachments")
        return state

    # Description

    def Get_group(self) -> Group:
        """Return the group of its processes."""
        return Group._having(window_of(self).comm_state.local)

    def Get_info(self) -> Info:
        """Return the hints that it was given. They change nothing."""
        return Info.Create(window_of(self).hints)

    def Set_info(self, info: Info) -> None:
        """Add hints."""
        window_of(self).hints.update(hints_in(info))

    def Get_name(self) -> str:
        """Return its name."""
        return window_of(self).comm_state.name if self else "MPI_WIN_NULL"

    def Set_name(self, name: str) -> None:
        """Name it, for the report of a deadlock."""
        window_of(self).comm_state.name = name

    group = property(Get_group, doc="The group of its processes.")
    info = property(Get_info, Set_info, doc="Its hints.")
    name = property(Get_name, Set_name, doc="Its name.")

    @property
    def group_size(self) -> int:
        """The number of ranks."""
        return window_of(self).comm_state.size

    @property
    def group_rank(self) -> int:
        """This process's rank."""
        return window_of(self).comm_state.rank

    @property
    def attrs(self) -> tuple[int, int, int]:
        """The address, size and disp_unit of this rank's part."""
        return self.Get_attr(WIN_BASE), self.Get_attr(WIN_SIZE), self.Get_attr(WIN_DISP_UNIT)

    @property
    def flavor(self) -> int:
        """How it was made, such as WIN_FLAVOR_CREATE."""
        return window_of(self).flavor

    @property
    def model(self) -> int:
        """The memory model: always WIN_UNIFIED."""
        return int(self.Get_attr(WIN_MODEL))


WIN_NULL: Final = predefine("WIN_NULL", Win())
