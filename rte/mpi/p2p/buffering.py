"""The buffer of buffered sends.

Bsend keeps its copies in memory of its own, so an attached buffer is only held until it is asked
back, and is never too small.
"""

from __future__ import annotations

from rte.mpi.base.constants import BUFFER_AUTOMATIC, ERR_BUFFER
from rte.mpi.base.errors import error
from rte.mpi.binding.buffers.memory import buffer
from rte.mpi.binding.core.comm_state import BaseCommState
from rte.mpi.binding.core.handle import Handle
from rte.mpi.binding.requests.operation import Batch
from rte.mpi.binding.requests.p2p_request import buffered_sends
from rte.mpi.binding.requests.request import Request, request_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class BufferingMethods(Handle):
    """For communicators and sessions. All but a communicator stand for the whole process."""

    def Attach_buffer(self, buf: Any) -> None:
        """Give a buffer for buffered sends. They work without one too."""
        if buf is None or buf is BUFFER_AUTOMATIC:
            buf = BUFFER_AUTOMATIC
        elif buffer(buf).readonly:
            raise error(ERR_BUFFER, "the buffer is read-only", BufferError)
        if self._live().attached_buffer is not None:
            raise error(ERR_BUFFER, "a buffer is already attached; call Detach_buffer first")
        self._state.attached_buffer = buf

    def Detach_buffer(self) -> Any:
        """Wait until the buffered sends have left, and return the buffer that was attached."""
        self.Flush_buffer()
        buf, self._state.attached_buffer = self._state.attached_buffer, None
        return buf

    def Flush_buffer(self) -> None:
        """Wait until the buffered sends have left."""
        self.Iflush_buffer().Wait()

    def Iflush_buffer(self) -> Request:
        """Start a Flush_buffer."""
        state = self._live()
        sends = buffered_sends()
        if isinstance(state, BaseCommState):
            sends = [send for send in sends if send.comm_state is state]
        return request_for(Batch(sends))


class _WholeProcess:
    attached_buffer: object = None


_process = BufferingMethods._of(_WholeProcess())


def Attach_buffer(buf: Any) -> None:
    """Give a buffer for buffered sends. They work without one too."""
    _process.Attach_buffer(buf)


def Detach_buffer() -> Any:
    """Wait until the buffered sends have left, and return the buffer that was attached."""
    return _process.Detach_buffer()


def Flush_buffer() -> None:
    """Wait until the buffered sends have left."""
    _process.Flush_buffer()


def Iflush_buffer() -> Request:
    """Start a Flush_buffer."""
    return _process.Iflush_buffer()
