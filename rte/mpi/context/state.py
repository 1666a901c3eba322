"""What a Comm handle refers to."""

from collections.abc import Callable
from functools import lru_cache

from rte.mpi.base import pmi_session
from rte.mpi.base.constants import ERR_PROC_FAILED, ERR_ROOT, PROC_NULL, ROOT
from rte.mpi.base.errors import Error
from rte.mpi.binding.core import comm_state, process
from rte.mpi.binding.core.comm_state import BaseCommState
from rte.mpi.binding.core.handle import Handle
from rte.mpi.binding.core.rank_map import RankMap
from rte.mpi.context import connected_jobs
from rte.mpi.context.placement import Place, place_of
from rte.mpi.context.topology import Topology
from rte.mpi.runtime.attributes import Attributed
from rte.mpi.runtime.errhandler import Fallible

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _thread import LockType
    from collections.abc import Hashable
    from itertools import count


class CommState(BaseCommState, Fallible, Attributed):
    inherits_errhandler = False  # mpi4py gives each new communicator the default error handler
    attached_buffer: object = None
    agreements = 0  # how many the launcher has been asked for
    topology: Topology | None = None
    _children = 0
    _has_met_failure = False

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.hints: dict[str, str] = {}
        self.locks: dict[Hashable, LockType] = {}  # for mpi4py's own modules
        self.partitioned_made: dict[object, count[int]] = {}  # they pair up in the order made
        self._shadows: dict[str, CommState] = {}

    def open(self, context: int, local: RankMap, remote: RankMap | None = None) -> "CommState":
        """Give it its members. All must pass the same context, which nothing else of theirs has."""
        self.place, has_other_jobs = _survey(local, remote)
        BaseCommState.__init__(self, context, self.place.rank, local, remote)
        self.local, self.remote = local, remote
        self.share_plans(self.place.number)
        if has_other_jobs:
            connected_jobs.note(self)
        return self

    def next_context(self) -> int:
        """A context for a new communicator, on which all members agree without a message.

        It is a 62-bit hash of the parent's context and a count. Children that one call makes may
        share it, as they have no member in common.
        """
        if pmi_session.recovers:
            # A rank that has met a failure may have skipped a call that the others have counted.
            (self.check_whole if self._has_met_failure else self.check_not_revoked)()
        self._children += 1
        return hash((self.context, self._children))

    def child(self, context: int, local: RankMap, remote: RankMap | None = None) -> "CommState":
        """The state of a communicator made from this one."""
        return self.unopened_child().open(context, local, remote)

    def unopened_child(self) -> "CommState":
        made = CommState()
        if self.inherits_errhandler:
            made.errhandler, made.handle_type = self.errhandler, self.handle_type
        return made

    def shadow(self, purpose: str, *, local_only: bool = False) -> "CommState":
        """A private duplicate. All members get the same, whenever each first asks."""
        if purpose not in self._shadows:
            context = hash((self.context, 0, *purpose.encode()))
            made = self.child(context, self.local, None if local_only else self.remote)
            if pmi_session.recovers:
                from rte.mpi.binding.core import failures

                failures.revoke_along(made.context, self.context)
            self._shadows.setdefault(purpose, made)
        return self._shadows[purpose]

    def reopen(self, context: int) -> None:
        """Start afresh with the same members. Operations under way keep the old context."""
        self.open(context, self.local, self.remote)
        self._children = self.agreements = 0
        self._shadows.clear()
        self.partitioned_made.clear()

    def close(self) -> None:
        """Operations under way go on."""
        self.alive = False
        self._shadows.clear()

    def fail(self, code: int, detail: str, also: type | None = None) -> Error:
        if code == ERR_PROC_FAILED:
            self._has_met_failure = True
        return super().fail(code, detail, also)

    def is_root(self, root: int) -> bool:
        """Check a collective's root argument, and tell whether it means this process."""
        if 0 <= root < self.remote_size:
            return root == self.rank and not self.is_inter
        if not (self.is_inter and root in (ROOT, PROC_NULL)):
            detail = f"root is {root}, and the communicator has ranks 0 to {self.remote_size - 1}"
            raise self.fail(ERR_ROOT, detail)
        return root == ROOT


@lru_cache(maxsize=64)
def _survey(local: RankMap, remote: RankMap | None) -> tuple[Place, bool]:
    """Where the members lie, and whether any belongs to another job."""
    remote_size = len(remote) if remote else None
    place = place_of(local.index(process.me), local.packed_hosts(), remote_size)
    return place, local.has_other_jobs or bool(remote and remote.has_other_jobs)


# The binding's own function, with the type of what it returns.
state_of: Callable[[Handle], CommState] = comm_state.state_of
