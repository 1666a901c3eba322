"""Memory and file pointers that ranks share: they reach them one at a time, in simulated order.

Between hosts, a window's operations are messages like any other. A rank that has run ahead cannot
serve those, which is harmless when it takes part in the epoch, and wrong when it is only locked.
"""

import _socket
import os

from rte.mpi.binding.core import process
from rte.mpi.binding.core.handle import replace_method
from rte.mpi.coll import objects
from rte.mpi.io.pointer import SharedPointer
from rte.mpi.rma import win
from rte.mpi.rma.access import Access
from rte.mpi.rma.state import WinState
from rte.mpi.runtime import segment
from rte.sim.rank import hooks, limits

_IN_TURN = {
    Access: "Put Get Accumulate Get_accumulate Fetch_and_op Compare_and_swap "
    "Rput Rget Raccumulate Rget_accumulate",
    SharedPointer: "advance",
}


def adapt() -> None:
    win.WinState = _Window  # type: ignore[attr-defined]
    for kind, names in _IN_TURN.items():
        for name in names.split():
            replace_method(kind, name, limits.preceded_by(hooks.take_turn, getattr(kind, name)))


class _Window(WinState):
    def _is_near(self, member: process.Process) -> bool:
        return member.host == process.me.host

    def _share_memory(self, size: int, near: list[int], fd_socket: _socket.socket | None) -> int:
        """Ranks take turns, so none can wait at a socket until the others come."""
        if fd_socket:
            fd_socket.close()
        makes = self.comm_state.rank == near[0]
        descriptor = segment.create("rte-window", size) if makes else -1
        paths = objects.allgather(self.comm_state, f"/proc/{os.getpid()}/fd/{descriptor}")
        if not makes:
            descriptor = os.open(paths[near[0]], os.O_RDWR)
        self.barrier()
        return descriptor

    def _serve_while_computing(self) -> None:
        """No thread can: orders are served when the rank waits or polls."""

    def before_lock(self, rank: int) -> None:
        if not self._is_near(self.comm_state.local[rank]):
            raise limits.refusal("locking a window's rank on another host")
        hooks.take_turn()

    def before_unlock(self) -> None:
        hooks.take_turn()
