"""A communicator's collective methods. The hints in ``info`` change nothing."""

from __future__ import annotations

from collections.abc import Iterable

from rte.mpi.binding.requests.p2p_methods import PointToPoint
from rte.mpi.binding.requests.request import Prequest, Request, persistent_request_for
from rte.mpi.coll import objects, prepare
from rte.mpi.coll.prepare import started
from rte.mpi.context.state import state_of
from rte.mpi.datatype.op import SUM, Op
from rte.mpi.runtime.info import INFO_NULL, Info

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class CollectiveMethods(PointToPoint):
    def Barrier(self) -> None:
        """Wait until all ranks are here."""
        prepare.barrier(self).run()

    def Ibarrier(self) -> Request:
        """Start a Barrier."""
        return started(prepare.barrier(self))

    def Barrier_init(self, info: Info = INFO_NULL) -> Prequest:
        """Make a persistent Barrier."""
        return persistent_request_for(prepare.barrier(self))

    def Bcast(self, buf: Any, root: int = 0) -> None:
        """Copy the root's buffer to all ranks."""
        prepare.bcast(self, buf, root).run()

    def Ibcast(self, buf: Any, root: int = 0) -> Request:
        """Start a Bcast."""
        return started(prepare.bcast(self, buf, root))

    def Bcast_init(self, buf: Any, root: int = 0, info: Info = INFO_NULL) -> Prequest:
        """Make a persistent Bcast."""
        return persistent_request_for(prepare.bcast(self, buf, root))

    def Gather(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        """Collect a block from each rank at the root."""
        prepare.gather(self, sendbuf, recvbuf, root).run()

    def Igather(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request:
        """Start a Gather."""
        return started(prepare.gather(self, sendbuf, recvbuf, root))

    def Gather_init(
        self, sendbuf: Any, recvbuf: Any, root: int = 0, info: Info = INFO_NULL
    ) -> Prequest:
        """Make a persistent Gather."""
        return persistent_request_for(prepare.gather(self, sendbuf, recvbuf, root))

    def Gatherv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        """Like Gather, into ``[buffer, counts, displacements, datatype]``."""
        prepare.gather(self, sendbuf, recvbuf, root, varying=True).run()

    def Igatherv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request:
        """Start a Gatherv."""
        return started(prepare.gather(self, sendbuf, recvbuf, root, varying=True))

    def Gatherv_init(
        self, sendbuf: Any, recvbuf: Any, root: int = 0, info: Info = INFO_NULL
    ) -> Prequest:
        """Make a persistent Gatherv."""
        return persistent_request_for(prepare.gather(self, sendbuf, recvbuf, root, varying=True))

    def Scatter(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        """Give each rank a block of the root's buffer."""
        prepare.scatter(self, sendbuf, recvbuf, root).run()

    def Iscatter(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request:
        """Start a Scatter."""
        return started(prepare.scatter(self, sendbuf, recvbuf, root))

    def Scatter_init(
        self, sendbuf: Any, recvbuf: Any, root: int = 0, info: Info = INFO_NULL
    ) -> Prequest:
        """Make a persistent Scatter."""
        return persistent_request_for(prepare.scatter(self, sendbuf, recvbuf, root))

    def Scatterv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        """Like Scatter, from ``[buffer, counts, displacements, datatype]``."""
        prepare.scatter(self, sendbuf, recvbuf, root, varying=True).run()

    def Iscatterv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request:
        """Start a Scatterv."""
        return started(prepare.scatter(self, sendbuf, recvbuf, root, varying=True))

    def Scatterv_init(
        self, sendbuf: Any, recvbuf: Any, root: int = 0, info: Info = INFO_NULL
    ) -> Prequest:
        """Make a persistent Scatterv."""
        return persistent_request_for(prepare.scatter(self, sendbuf, recvbuf, root, varying=True))

    def Allgather(self, sendbuf: Any, recvbuf: Any) -> None:
        """Collect a block from each rank at every rank."""
        prepare.allgather(self, sendbuf, recvbuf).run()

    def Iallgather(self, sendbuf: Any, recvbuf: Any) -> Request:
        """Start an Allgather."""
        return started(prepare.allgather(self, sendbuf, recvbuf))

    def Allgather_init(self, sendbuf: Any, recvbuf: Any, info: Info = INFO_NULL) -> Prequest:
        """Make a persistent Allgather."""
        return persistent_request_for(prepare.allgather(self, sendbuf, recvbuf))

    def Allgatherv(self, sendbuf: Any, recvbuf: Any) -> None:
        """Like Allgather, into ``[buffer, counts, displacements, datatype]``."""
        prepare.allgather(self, sendbuf, recvbuf, varying=True).run()

    def Iallgatherv(self, sendbuf: Any, recvbuf: Any) -> Request:
        """Start an Allgatherv."""
        return started(prepare.allgather(self, sendbuf, recvbuf, varying=True))

    def Allgatherv_init(self, sendbuf: Any, recvbuf: Any, info: Info = INFO_NULL) -> Prequest:
        """Make a persistent Allgatherv."""
        return persistent_request_for(prepare.allgather(self, sendbuf, recvbuf, varying=True))

    def Alltoall(self, sendbuf: Any, recvbuf: Any) -> None:
        """Send each rank a block of its own, and receive one from each."""
        prepare.alltoall(self, sendbuf, recvbuf).run()

    def Ialltoall(self, sendbuf: Any, recvbuf: Any) -> Request:
        """Start an Alltoall."""
        return started(prepare.alltoall(self, sendbuf, recvbuf))

    def Alltoall_init(self, sendbuf: Any, recvbuf: Any, info: Info = INFO_NULL) -> Prequest:
        """Make a persistent Alltoall."""
        return persistent_request_for(prepare.alltoall(self, sendbuf, recvbuf))

    def Alltoallv(self, sendbuf: Any, recvbuf: Any) -> None:
        """Like Alltoall, with ``[buffer, counts, displacements, datatype]``."""
        prepare.alltoallv(self, sendbuf, recvbuf).run()

    def Ialltoallv(self, sendbuf: Any, recvbuf: Any) -> Request:
        """Start an Alltoallv."""
        return started(prepare.alltoallv(self, sendbuf, recvbuf))

    def Alltoallv_init(self, sendbuf: Any, recvbuf: Any, info: Info = INFO_NULL) -> Prequest:
        """Make a persistent Alltoallv."""
        return persistent_request_for(prepare.alltoallv(self, sendbuf, recvbuf))

    def Alltoallw(self, sendbuf: Any, recvbuf: Any) -> None:
        """Like Alltoall, with ``[buffer, counts, displacements in bytes, datatypes]``."""
        prepare.alltoallw(self, sendbuf, recvbuf).run()

    def Ialltoallw(self, sendbuf: Any, recvbuf: Any) -> Request:
        """Start an Alltoallw."""
        return started(prepare.alltoallw(self, sendbuf, recvbuf))

    def Alltoallw_init(self, sendbuf: Any, recvbuf: Any, info: Info = INFO_NULL) -> Prequest:
        """Make a persistent Alltoallw."""
        return persistent_request_for(prepare.alltoallw(self, sendbuf, recvbuf))

    def Reduce(self, sendbuf: Any, recvbuf: Any, op: Op = SUM, root: int = 0) -> None:
        """Combine the ranks' buffers, item by item, at the root."""
        prepare.reduce(self, sendbuf, recvbuf, op, root).run()

    def Ireduce(self, sendbuf: Any, recvbuf: Any, op: Op = SUM, root: int = 0) -> Request:
        """Start a Reduce."""
        return started(prepare.reduce(self, sendbuf, recvbuf, op, root))

    def Reduce_init(
        self, sendbuf: Any, recvbuf: Any, op: Op = SUM, root: int = 0, info: Info = INFO_NULL
    ) -> Prequest:
        """Make a persistent Reduce."""
        return persistent_request_for(prepare.reduce(self, sendbuf, recvbuf, op, root))

    def Allreduce(self, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> None:
        """Combine the ranks' buffers, item by item, at every rank."""
        prepare.allreduce(self, sendbuf, recvbuf, op).run()

    def Iallreduce(self, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> Request:
        """Start an Allreduce."""
        return started(prepare.allreduce(self, sendbuf, recvbuf, op))

    def Allreduce_init(
        self, sendbuf: Any, recvbuf: Any, op: Op = SUM, info: Info = INFO_NULL
    ) -> Prequest:
        """Make a persistent Allreduce."""
        return persistent_request_for(prepare.allreduce(self, sendbuf, recvbuf, op))

    def Reduce_scatter_block(self, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> None:
        """Combine the ranks' buffers, and give each rank an equal block of the result."""
        prepare.reduce_scatter_block(self, sendbuf, recvbuf, op).run()

    def Ireduce_scatter_block(self, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> Request:
        """Start a Reduce_scatter_block."""
        return started(prepare.reduce_scatter_block(self, sendbuf, recvbuf, op))

    def Reduce_scatter_block_init(
        self, sendbuf: Any, recvbuf: Any, op: Op = SUM, info: Info = INFO_NULL
    ) -> Prequest:
        """Make a persistent Reduce_scatter_block."""
        return persistent_request_for(prepare.reduce_scatter_block(self, sendbuf, recvbuf, op))

    def Reduce_scatter(
        self, sendbuf: Any, recvbuf: Any, recvcounts: Any = None, op: Op = SUM
    ) -> None:
        """Combine the ranks' buffers, and give each rank its count of the result."""
        prepare.reduce_scatter(self, sendbuf, recvbuf, recvcounts, op).run()

    def Ireduce_scatter(
        self, sendbuf: Any, recvbuf: Any, recvcounts: Any = None, op: Op = SUM
    ) -> Request:
        """Start a Reduce_scatter."""
        return started(prepare.reduce_scatter(self, sendbuf, recvbuf, recvcounts, op))

    def Reduce_scatter_init(
        self,
        sendbuf: Any,
        recvbuf: Any,
        recvcounts: Any = None,
        op: Op = SUM,
        info: Info = INFO_NULL,
    ) -> Prequest:
        """Make a persistent Reduce_scatter."""
        return persistent_request_for(
            prepare.reduce_scatter(self, sendbuf, recvbuf, recvcounts, op)
        )

    def barrier(self) -> None:
        """The same as Barrier."""
        prepare.barrier(self).run()

    def bcast(self, obj: Any, root: int = 0) -> Any:
        """Return the root's object."""
        return objects.bcast(state_of(self), obj, root)

    def gather(self, sendobj: Any, root: int = 0) -> list[Any] | None:
        """Return the list of all ranks' objects at the root, and None elsewhere."""
        return objects.gather(state_of(self), sendobj, root)

    def scatter(self, sendobj: Iterable[Any] | None, root: int = 0) -> Any:
        """Return this rank's item of the root's sequence."""
        return objects.scatter(state_of(self), sendobj, root)

    def allgather(self, sendobj: Any) -> list[Any]:
        """Return the list of all ranks' objects."""
        return objects.allgather(state_of(self), sendobj)

    def alltoall(self, sendobj: Iterable[Any]) -> list[Any]:
        """Send each rank its item of the sequence, and return the items received."""
        return objects.alltoall(state_of(self), sendobj)

    def reduce(self, sendobj: Any, op: objects.Combine = SUM, root: int = 0) -> Any:
        """Return the ranks' objects combined in order at the root, and None elsewhere."""
        return objects.reduce(state_of(self), sendobj, op, root)

    def allreduce(self, sendobj: Any, op: objects.Combine = SUM) -> Any:
        """Return the ranks' objects combined in order."""
        return objects.allreduce(state_of(self), sendobj, op)


class PrefixMethods(PointToPoint):
    """Those that only an intracommunicator has."""

    def Scan(self, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> None:
        """Combine the buffers of the ranks up to this one."""
        prepare.scan(self, sendbuf, recvbuf, op, True).run()

    def Iscan(self, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> Request:
        """Start a Scan."""
        return started(prepare.scan(self, sendbuf, recvbuf, op, True))

    def Scan_init(
        self, sendbuf: Any, recvbuf: Any, op: Op = SUM, info: Info = INFO_NULL
    ) -> Prequest:
        """Make a persistent Scan."""
        return persistent_request_for(prepare.scan(self, sendbuf, recvbuf, op, True))

    def Exscan(self, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> None:
        """Combine the buffers of the ranks before this one."""
        prepare.scan(self, sendbuf, recvbuf, op, False).run()

    def Iexscan(self, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> Request:
        """Start an Exscan."""
        return started(prepare.scan(self, sendbuf, recvbuf, op, False))

    def Exscan_init(
        self, sendbuf: Any, recvbuf: Any, op: Op = SUM, info: Info = INFO_NULL
    ) -> Prequest:
        """Make a persistent Exscan."""
        return persistent_request_for(prepare.scan(self, sendbuf, recvbuf, op, False))

    def scan(self, sendobj: Any, op: objects.Combine = SUM) -> Any:
        """Return the objects of the ranks up to this one, combined in order."""
        return objects.scan(state_of(self), sendobj, op, True)

    def exscan(self, sendobj: Any, op: objects.Combine = SUM) -> Any:
        """Return the objects of the ranks before this one, combined in order; None at rank 0."""
        return objects.scan(state_of(self), sendobj, op, False)
