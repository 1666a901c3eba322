from io import FileIO
from typing import Any

from rte.mpi.binding.buffers.region import Region
from rte.mpi.context.state import CommState
from rte.mpi.io.agreement import Agreement
from rte.mpi.io.locks import Lock
from rte.mpi.io.pointer import Pointer, SharedPointer
from rte.mpi.io.view import View

class BaseFileState:
    group: CommState
    path: str
    file: FileIO
    view: View
    shared: SharedPointer
    amode: int
    position: int
    atomic: bool
    _lock: Lock
    _has_gaps: bool
    _is_local: bool
    _is_on_nfs: bool
    _unsynced: bool
    def collective(self, kind: int) -> Agreement: ...
    def permit(self, writing: bool) -> None: ...
    def refuse_if_sequential(self) -> None: ...
    def move_together(self, writing: bool, where: int | Pointer, buf: Any) -> int: ...
    def locate(self, writing: bool, where: int | Pointer, buf: Any) -> tuple[Region, int]: ...
    def move(self, view: View, skip: int, items: Region, writing: bool) -> int: ...
