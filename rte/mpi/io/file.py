"""Files."""

import os
from typing import Final, Self, TypeAlias

from rte.mpi.base.constants import DISPLACEMENT_CURRENT, ERR_ARG, ERR_COMM, MODE_RDONLY
from rte.mpi.base.errors import error
from rte.mpi.base.integers import whole
from rte.mpi.binding.core.handle import predefine
from rte.mpi.coll import kinds
from rte.mpi.comm.communicator import Intracomm
from rte.mpi.context.group import Group
from rte.mpi.context.state import state_of
from rte.mpi.datatype.datatype import Datatype, handed_out, type_state_of
from rte.mpi.datatype.predefined import BYTE
from rte.mpi.io import nfs
from rte.mpi.io.access import AccessMethods, no_file
from rte.mpi.io.agreement import Agreement
from rte.mpi.io.reporting import Reporting
from rte.mpi.io.state import FileState
from rte.mpi.io.view import View
from rte.mpi.runtime.info import INFO_NULL, Info, hints_in

_Path: TypeAlias = os.PathLike[str] | os.PathLike[bytes] | str | bytes

_DRIVERS = ("ufs:", "nfs:", "lustre:", "gpfs:")  # prefixes by which ROMIO is told the file system


class File(AccessMethods):
    """A file that the ranks of a communicator have opened together."""

    @classmethod
    def _of(cls, state: object) -> Self:
        return super()._of(None if state is no_file else state)

    @classmethod
    def Open(
        cls, comm: Intracomm, filename: _Path, amode: int = MODE_RDONLY, info: Info = INFO_NULL
    ) -> Self:
        """Open a file on all ranks. If that fails on one, it fails on all."""
        group, path, hints = state_of(comm), _path_of(filename), hints_in(info)
        with Reporting(no_file, path):
            if group.is_inter:
                raise error(ERR_COMM, "a file needs an intracommunicator; call Merge first")
            state = FileState(group, path, whole(amode))
        state.hints, state.errhandler, state.handle_type = hints, no_file.errhandler, cls
        return cls._of(state)

    def Close(self) -> None:
        """Close the file, on all ranks together."""
        with self._opened() as file:
            self._destroy()
            file.close()

    def free(self) -> None:
        """Call Close, unless the handle is null."""
        if self:
            self.Close()

    @classmethod
    def Delete(cls, filename: _Path, info: Info = INFO_NULL) -> None:
        """Delete a file."""
        path = _path_of(filename)
        with Reporting(no_file, path):
            nfs.with_fresh_names(path, lambda: os.unlink(path))

    def Get_size(self) -> int:
        """Return its length in bytes."""
        with self._opened() as file:
            return file.size()

    def Set_size(self, size: int) -> None:
        """Cut or extend it to so many bytes, on all ranks together."""
        with self._opened() as file:
            call = file.collective(kinds.SET_SIZE)
            size = _agreed_size(file, call, size)
            call.at_first_rank(lambda: os.ftruncate(file.file.fileno(), size))

    def Preallocate(self, size: int) -> None:
        """Reserve storage for so many bytes, on all ranks together."""
        with self._opened() as file:
            call = file.collective(kinds.PREALLOCATE)
            if size := _agreed_size(file, call, size):
                call.at_first_rank(lambda: file.preallocate(size))

    def Get_amode(self) -> int:
        """Return the mode that it was opened with."""
        with self._opened() as file:
            return file.amode

    def Get_group(self) -> Group:
        """Return the group of the processes that opened it."""
        with self._opened() as file:
            return Group._having(file.group.local)

    def Get_info(self) -> Info:
        """Return the hints that it was given."""
        with self._opened() as file:
            return Info.Create(file.hints)

    def Set_info(self, info: Info) -> None:
        """Add hints. They are kept, and change nothing."""
        with self._opened() as file:
            file.hints |= hints_in(info)

    def Set_view(
        self,
        disp: int = 0,
        etype: Datatype = BYTE,
        filetype: Datatype | None = None,
        datarep: str = "native",
        info: Info = INFO_NULL,
    ) -> None:
        """See the file as the filetype repeated from byte `disp` on, on all ranks together.

        Offsets then count etypes, and the pointers start again at 0.
        """
        with self._opened() as file:
            types = type_state_of(etype), type_state_of(etype if filetype is None else filetype)
            file.hints |= hints_in(info)
            call = file.collective(kinds.SET_VIEW)
            if disp == DISPLACEMENT_CURRENT:
                disp = file.view.byte_offset(file.shared.advance_in_order(call, 0))
            file.set_view(call, call.together(lambda: View(whole(disp), *types, datarep)))

    def Get_view(self) -> tuple[int, Datatype, Datatype, str]:
        """Return the displacement, etype, filetype and data representation."""
        with self._opened() as file:
            view = file.view
            return view.disp, handed_out(view.etype), handed_out(view.filetype), view.datarep

    def Get_type_extent(self, datatype: Datatype) -> int:
        """Return a datatype's extent in the file's data representation."""
        with self._opened() as file:
            return file.view.stored(type_state_of(datatype)).extent

    def Get_atomicity(self) -> bool:
        """Tell whether accesses that overlap happen one after another."""
        with self._opened() as file:
            return file.atomic

    def Set_atomicity(self, flag: bool) -> None:
        """Set whether accesses that overlap happen one after another, on all ranks together."""
        with self._opened() as file:
            file.set_atomic(file.collective(kinds.SET_ATOMICITY), bool(flag))

    def Sync(self) -> None:
        """Put this rank's writes in storage, and see those that other ranks have put there."""
        with self._opened() as file:
            file.sync()

    size = property(Get_size, doc="Its length in bytes.")
    amode = property(Get_amode, doc="The mode that it was opened with.")
    group = property(Get_group, doc="The group of the processes that opened it.")
    info = property(Get_info, Set_info, doc="The hints that it was given.")
    atomicity = property(Get_atomicity, Set_atomicity, doc="Whether accesses are atomic.")

    @property
    def group_size(self) -> int:
        """The number of processes that opened it."""
        return self.Get_group().Get_size()

    @property
    def group_rank(self) -> int:
        """This process's rank among those."""
        return self.Get_group().Get_rank()


def _path_of(filename: _Path) -> str:
    path = os.fsdecode(filename)
    return path.partition(":")[2] if path.startswith(_DRIVERS) else path


def _agreed_size(file: FileState, call: Agreement, size: int) -> int:
    file.settle()
    call.same(whole(size), "size")
    file.permit(writing=True)
    if size < 0:
        raise error(ERR_ARG, f"the size is {size}")
    return whole(size)


FILE_NULL: Final = predefine("FILE_NULL", File())
