"""What a Win handle refers to, and how the ranks make one."""

import _socket
import os
import select
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

from rte.mpi.base import pmi_session
from rte.mpi.base.constants import (
    ERR_NO_MEM,
    ERR_RMA_SHARED,
    WIN_FLAVOR_ALLOCATE,
    WIN_FLAVOR_CREATE,
    WIN_FLAVOR_DYNAMIC,
    WIN_FLAVOR_SHARED,
)
from rte.mpi.binding.buffers.memory import buffer
from rte.mpi.binding.core import process, progress
from rte.mpi.binding.core.handle import Handle
from rte.mpi.binding.core.process import Process
from rte.mpi.binding.core.rank_map import RankMap
from rte.mpi.coll import kinds, objects, prepare
from rte.mpi.comm.communicator import Intracomm
from rte.mpi.comm.create import context_for
from rte.mpi.context import connected_jobs
from rte.mpi.context.state import CommState
from rte.mpi.rma import access
from rte.mpi.rma.window import BaseWinState, Mapping, size_of_rma_lock
from rte.mpi.runtime import lifecycle, segment
from rte.mpi.runtime.attributes import Attributed
from rte.mpi.runtime.errhandler import Fallible

_KIND_OF_FLAVOR = {
    WIN_FLAVOR_CREATE: kinds.WIN_CREATE,
    WIN_FLAVOR_ALLOCATE: kinds.WIN_ALLOCATE,
    WIN_FLAVOR_DYNAMIC: kinds.WIN_CREATE_DYNAMIC,
    WIN_FLAVOR_SHARED: kinds.WIN_ALLOCATE_SHARED,
}
_PAGE = 4096
_CACHE_LINE = 64
_LOOK_EVERY_MS = 20
_HOST_MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class Part(NamedTuple):
    """What each rank tells the others of itself. Text and signed words pickle quickest."""

    size: int
    unit: int
    address: int  # of the program's own memory
    host: str  # only for Allocate_shared
    fd_socket: str  # where its neighbours get their shared memory, if it is the first of them
    spare: int | None  # the name of the shared memory that it could use again


class Segment(NamedTuple):
    """A host's shared memory. Its name is the same on all ranks of the window, on any host."""

    name: int
    memory: buffer
    locks: dict[int, int]  # their addresses, by rank


# That of the latest window from Create that was freed, by its ranks. It holds only locks, all free.
# Some libraries make a window for each exchange, and new memory would be most of that cost.
_spare: dict[RankMap, Segment] = {}

# Windows that were freed after they had lost a rank, each with a test of whether all have done so.
_lingering: dict["WinState", Callable[[], bool]] = {}


class WinState(BaseWinState, Fallible, Attributed):
    """Making one is collective. `memory` is the program's own, or a size to allocate.

    In a job that outlives a failure, a rank could die with a neighbour's guard in its hands. So
    there each rank alone uses its own, and the others send it orders.
    """

    def __init__(self, parent: CommState, flavor: int, memory: buffer | int, unit: int) -> None:
        for window in [each for each, is_unused in list(_lingering.items()) if is_unused()]:
            if _lingering.pop(window, None):
                window._release()
        comm_state = CommState().open(context_for(parent, _KIND_OF_FLAVOR[flavor]), parent.local)
        super().__init__(Intracomm._of(comm_state), flavor == WIN_FLAVOR_DYNAMIC)
        if pmi_session.recovers:  # the window's handler is to hear of a failure
            vars(comm_state)["fail"] = self.fail
        self.flavor = flavor
        self.hints: dict[str, str] = {}
        self.attached: dict[int, buffer] = {}  # by address
        self.views: dict[int, buffer] = {}  # by rank, the parts that we can load and store
        self._parent = parent  # only while it is being made
        self._meet(parent, memory, unit, may_reuse=flavor == WIN_FLAVOR_CREATE)
        del self._parent
        self.serve()
        self._serve_while_computing()

    @property
    def memory(self) -> buffer:
        return self.views[self.comm_state.rank]

    def _meet(self, parent: CommState, memory: buffer | int, unit: int, *, may_reuse: bool) -> None:
        rank, is_shared = self.comm_state.rank, self.flavor == WIN_FLAVOR_SHARED
        spare = _spare.pop(parent.local, None) if may_reuse else None
        members = () if spare else enumerate(parent.local)
        near = [other for other, member in members if is_shared or self._is_near(member)]
        fd_socket = segment.open_fd_socket(len(near)) if len(near) > 1 and rank == near[0] else None
        size, address = (memory, 0) if isinstance(memory, int) else (len(memory), memory.address)
        host = lifecycle.host_name() if is_shared else ""
        socket_name = fd_socket.getsockname().decode() if fd_socket else ""
        own = size, unit, address, host, socket_name, spare and spare.name
        parts = objects.allgather(parent, own, _KIND_OF_FLAVOR[self.flavor])  # as tools expect
        self.parts = list(map(Part._make, parts))
        if len({part.spare for part in self.parts}) > 1:
            if fd_socket:
                fd_socket.close()
            self._meet(parent, memory, unit, may_reuse=False)
            return
        if is_shared and len({part.host for part in self.parts}) > 1:
            raise parent.fail(
                ERR_RMA_SHARED,
                "the ranks are on several hosts; use comm.Split_type(MPI.COMM_TYPE_SHARED) first",
            )

        self._segment = spare or self._new_segment(parent, near, fd_socket)
        if not isinstance(memory, int):
            self.views[rank] = memory
            self.note_memory(memory)
        views, locks = self.views, self._segment.locks
        for other, part in enumerate(self.parts):
            base = views[other].address if other in views else part.address
            self.place(other, part.size, part.unit, base, other in views, locks.get(other, 0))

    def _new_segment(
        self, parent: CommState, near: list[int], fd_socket: _socket.socket | None
    ) -> Segment:
        """It holds the neighbours' locks, and then any parts that the window allocates."""
        lock_size = size_of_rma_lock(parent.size, self.flavor == WIN_FLAVOR_DYNAMIC)
        rooms = [self._room_for(self.parts[other].size) for other in near]
        *starts, size = accumulate(rooms, initial=_round_up(lock_size * len(near), _PAGE))
        if size > _HOST_MEMORY:
            raise parent.fail(ERR_NO_MEM, f"this host has less than {size} bytes", MemoryError)
        try:
            shared = buffer(Mapping(self._share_memory(size, near, fd_socket), size))
        except OSError as failure:
            parent.check_whole()
            raise parent.fail(ERR_RMA_SHARED, str(failure)) from None
        if self.flavor in (WIN_FLAVOR_ALLOCATE, WIN_FLAVOR_SHARED):
            for other, start in zip(near, starts, strict=True):
                self.views[other] = shared[start : start + self.parts[other].size]
        locks = {other: shared.address + lock_size * index for index, other in enumerate(near)}
        if pmi_session.recovers:
            locks = {parent.rank: locks[parent.rank]}
        return Segment(self.comm_state.context // 2, shared, locks)

    # rte.sim.rank.windows overrides these three.

    def _is_near(self, member: Process) -> bool:
        return member is process.me if pmi_session.recovers else member.transport == "shm"

    def _share_memory(self, size: int, near: list[int], fd_socket: _socket.socket | None) -> int:
        wait = self._wait_while_whole if pmi_session.recovers else None
        if self.comm_state.rank != near[0]:
            return segment.fetch(self.parts[near[0]].fd_socket.encode(), wait)
        if not fd_socket:
            return -1
        descriptor = segment.create("rte-window", size)
        segment.hand_out(descriptor, fd_socket, len(near) - 1, wait)
        return descriptor

    def _serve_while_computing(self) -> None:
        if len(self.views) < self.comm_state.size or pmi_session.recovers:
            progress.continue_in_background()

    def _wait_while_whole(self, descriptor: int) -> None:
        watched = select.poll()
        watched.register(descriptor, select.POLLIN)
        while not watched.poll(_LOOK_EVERY_MS):
            self._parent.check_whole()

    def _room_for(self, size: int) -> int:
        if self.flavor == WIN_FLAVOR_SHARED:
            return size  # each part follows the one before with no gap
        return _round_up(size, _CACHE_LINE) if self.flavor == WIN_FLAVOR_ALLOCATE else 0

    def barrier(self, kind: int = kinds.BARRIER) -> None:
        prepare.barrier(self.comm, kind).run()

    def free(self) -> None:
        """Collective. Arrays that the program has made of its memory stay valid."""
        self.barrier(kinds.WIN_FREE)
        if self.flavor == WIN_FLAVOR_CREATE:
            _spare.clear()
            _spare[self.comm_state.local] = self._segment
        self._release()

    def free_once_unused(self) -> None:
        """With no barrier, other survivors may still send orders. So go on serving for now."""
        from rte.mpi.comm import agreement

        if connected_jobs.is_within_mpirun(self.comm_state):
            _lingering[self] = agreement.Agreement(self.comm_state, 0).is_done

    def _release(self) -> None:
        self.close()
        self.comm_state.alive = False
        self.comm._destroy()
        self.views.clear()
        self.attached.clear()
        del self._segment


def _round_up(size: int, step: int) -> int:
    return -(-size // step) * step


# The compiled function, with the type of what it returns.
window_of: Callable[[Handle], WinState] = access.window_of
