"""Partitioned communication: one message whose parts are handed over one by one.

The two sides may partition it differently. It travels in pieces that depend on its size alone, so
they need no handshake: a piece leaves once every partition that it overlaps is ready.
"""

from __future__ import annotations

import _thread
from collections.abc import Callable, Iterable
from itertools import count

from rte.mpi.base import pmi_session
from rte.mpi.base.constants import (
    ANY_SOURCE,
    ANY_TAG,
    ERR_ARG,
    ERR_COUNT,
    ERR_PROC_FAILED,
    ERR_RANK,
    ERR_REQUEST,
    ERR_REVOKED,
    ERR_TAG,
    PROC_NULL,
)
from rte.mpi.binding.buffers.region import parse
from rte.mpi.binding.core import progress
from rte.mpi.binding.requests.operation import Batch
from rte.mpi.binding.requests.p2p_methods import PointToPoint
from rte.mpi.binding.requests.p2p_request import cut_up
from rte.mpi.binding.requests.request import Prequest, persistent_request_for
from rte.mpi.binding.requests.status import Status
from rte.mpi.context.state import state_of
from rte.mpi.runtime.info import INFO_NULL, Info

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SMALLEST_PIECE = 16 * 1024
_MOST_PIECES = 64


class _Partitioned(Batch):
    receives: bool

    def __init__(self, comm: PointToPoint, buf: Any, partitions: int, peer: int, tag: int) -> None:
        self.comm_state = state = state_of(comm)
        if partitions < 1:
            raise state.fail(ERR_ARG, f"partitions is {partitions}, and must be positive")
        region = parse(buf, self.receives, partitions)
        self._size, self._partitions = region.size * partitions, partitions
        self._peer, self._tag = peer, tag
        make: Callable[..., Prequest] = (
            PointToPoint.Recv_init if self.receives else PointToPoint.Send_init
        )
        whole = make(comm, region, peer, tag)._state
        turn = next(state.partitioned_made.setdefault((self.receives, peer, tag), count()))
        pieces = min(1 << (self._size // (2 * _SMALLEST_PIECE)).bit_length(), _MOST_PIECES)
        super().__init__(cut_up(whole, abs(hash((tag, turn))), pieces))

    def pieces_of(self, partition: int) -> range:
        if not 0 <= partition < self._partitions:
            detail = f"partition is {partition}, and the request has 0 to {self._partitions - 1}"
            raise self.comm_state.fail(ERR_ARG, detail)
        pieces, partitions = len(self.parts), self._partitions
        return range(partition * pieces // partitions, -(-(partition + 1) * pieces // partitions))


class _Send(_Partitioned):
    receives = False
    _lock = _thread.allocate_lock()  # threads mark their partitions at once

    def start(self) -> None:
        super().start()
        self._unready = set(range(self._partitions))
        self._unsent = len(self.parts)
        self._lacking = [0] * len(self.parts)
        for partition in self._unready:
            for piece in self.pieces_of(partition):
                self._lacking[piece] += 1

    def mark_ready(self, partitions: Iterable[int]) -> None:
        if not self.active:
            raise self.comm_state.fail(ERR_REQUEST, "the request is not active; call Start first")
        for partition in partitions:
            pieces = self.pieces_of(partition)
            with self._lock:
                if partition not in self._unready:
                    raise self.comm_state.fail(ERR_ARG, f"partition {partition} is already ready")
                self._unready.remove(partition)
                for piece in pieces:
                    self._lacking[piece] -= 1
                    if not self._lacking[piece]:
                        self.parts[piece].start()
                        self._unsent -= 1
        progress.continue_in_background()
        if not self._unsent:
            progress.wake()

    def is_done(self) -> bool:
        return not self._unsent and super().is_done()


class _Receive(_Partitioned):
    receives = True

    def start(self) -> None:
        super().start()
        for piece in self.parts:
            piece.start()

    def has_arrived(self, partition: int) -> bool:
        pieces = self.pieces_of(partition)
        if not self.active:
            return True
        if not all(self.parts[piece].is_done() for piece in pieces):
            return False
        if pmi_session.recovers:  # a piece is also done once it can never come
            for piece in pieces:
                self.parts[piece].report(status := Status())
                if status.error in (ERR_PROC_FAILED, ERR_REVOKED):
                    detail = f"partition {partition} from rank {self._peer} will never arrive"
                    raise self.comm_state.fail(status.error, detail)
        return True

    def report(self, status: Status) -> None:
        received = 0
        for piece in self.parts:
            piece.report(status)
            received += status.count
        status.count = received
        if self._peer != PROC_NULL:
            status.tag = self._tag

    def finish(self) -> None:
        super().finish()
        self.report(status := Status())
        if status.count != self._size and self._peer != PROC_NULL and not status.cancelled:
            detail = f"rank {self._peer}'s partitioned send has fewer than our {self._size} bytes"
            raise self.comm_state.fail(ERR_COUNT, detail)


class PartitionedMethods(PointToPoint):
    def Psend_init(
        self, buf: Any, partitions: int, dest: int, tag: int = 0, info: Info = INFO_NULL
    ) -> Prequest:
        """Make a persistent send in equal partitions, each of which waits for its Pready."""
        return persistent_request_for(_Send(self, buf, partitions, dest, tag))

    def Precv_init(
        self,
        buf: Any,
        partitions: int,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        info: Info = INFO_NULL,
    ) -> Prequest:
        """Make the persistent receive for a Psend_init. It takes no wildcards."""
        if source == ANY_SOURCE or tag == ANY_TAG:
            code = ERR_RANK if source == ANY_SOURCE else ERR_TAG
            raise state_of(self).fail(code, "Precv_init takes no wildcards; give source and tag")
        return persistent_request_for(_Receive(self, buf, partitions, source, tag))
