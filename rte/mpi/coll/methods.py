"""A communicator's collective methods on objects."""

from __future__ import annotations

from collections.abc import Iterable

from rte.mpi.coll import objects, prepare
from rte.mpi.coll.buffer_methods import BufferCollectives, BufferScans
from rte.mpi.context.state import state_of
from rte.mpi.datatype.op import SUM

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class CollectiveMethods(BufferCollectives):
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


class PrefixMethods(BufferScans):
    """Those that only an intracommunicator has."""

    def scan(self, sendobj: Any, op: objects.Combine = SUM) -> Any:
        """Return the objects of the ranks up to this one, combined in order."""
        return objects.scan(state_of(self), sendobj, op, True)

    def exscan(self, sendobj: Any, op: objects.Combine = SUM) -> Any:
        """Return the objects of the ranks before this one, combined in order; None at rank 0."""
        return objects.scan(state_of(self), sendobj, op, False)
