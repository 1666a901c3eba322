"""The calls of the fault-tolerance proposal (ULFM).

Unless the job was started to outlive a failure, no other process has failed while this one runs,
and the answers follow from that. Such a job never loads rte.mpi.comm.agreement.
"""

from __future__ import annotations

from rte.mpi.base import pmi_session
from rte.mpi.base.constants import ERR_ARG, ERR_BUFFER, ERR_UNSUPPORTED_OPERATION
from rte.mpi.base.errors import error
from rte.mpi.binding.core.rank_map import NOBODY
from rte.mpi.binding.requests.operation import Operation
from rte.mpi.binding.requests.request import Request, request_for
from rte.mpi.coll.methods import CollectiveMethods
from rte.mpi.comm import create
from rte.mpi.context import connected_jobs
from rte.mpi.context.group import Group
from rte.mpi.context.state import CommState, state_of
from rte.mpi.datatype.op import BAND
from rte.mpi.datatype.predefined import INT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Self


def _is_served(state: CommState) -> bool:
    """Tell whether our launcher would learn of any member's failure, and let the job go on."""
    return pmi_session.recovers and connected_jobs.is_within_mpirun(state)


class RecoveryMethods(CollectiveMethods):
    def Revoke(self) -> None:
        """Have its calls raise ERR_REVOKED on all ranks, but for Agree and Shrink."""
        if not _is_served(state := state_of(self)):
            detail = "Revoke needs 'mpirun --with-ft ulfm', and ranks that are all of that mpirun"
            raise state.fail(ERR_UNSUPPORTED_OPERATION, detail, NotImplementedError)
        from rte.mpi.comm import agreement

        agreement.revoke(state)

    def Is_revoked(self) -> bool:
        """Tell whether this rank has learnt of a Revoke."""
        return state_of(self).is_revoked

    def Get_failed(self) -> Group:
        """Return the group of ranks that are known to have failed, in the order of their loss."""
        state = state_of(self)
        if not pmi_session.recovers:
            return Group._having(NOBODY)
        from rte.mpi.comm import agreement

        return Group._having(agreement.failed_members(state))

    def Ack_failed(self, num_to_ack: int | None = None) -> int:
        """Acknowledge the first so many of Get_failed, or all. Return how many are acknowledged."""
        state = state_of(self)
        count = len(state.endpoints) if num_to_ack is None else num_to_ack
        if count < 0:
            raise state.fail(ERR_ARG, f"num_to_ack is {count}, and must not be negative")
        if not pmi_session.recovers:
            return 0
        from rte.mpi.comm import agreement

        return agreement.acknowledge(state, count)

    def Agree(self, flag: int) -> int:
        """Return the bitwise and of the living ranks' flags.

        If some rank has yet to acknowledge a failure, all raise ERR_PROC_FAILED.
        """
        agreed = memoryview(bytearray(INT.size)).cast("i")
        agreed[0] = flag
        self.Iagree(agreed).Wait()
        return agreed[0]

    def Iagree(self, flag: Any) -> Request:
        """Start an Agree on a buffer of one C int, in place."""
        view, state = memoryview(flag), state_of(self)
        if view.nbytes != INT.size:
            raise error(ERR_BUFFER, f"flag must be one C int, not {view.nbytes} bytes", ValueError)
        if view.readonly:
            raise error(ERR_BUFFER, "flag is read-only", BufferError)
        if _is_served(state):
            from rte.mpi.comm import agreement

            return request_for(agreement.Agree(state, view.cast("B").cast("i")))
        # Agreements are ordered among themselves, and not with the other collectives.
        apart = CollectiveMethods._of(state.shadow("agreement"))
        return apart.Iallreduce([view.tobytes(), INT], [flag, INT], BAND)

    def Shrink(self) -> Self:
        """Return a new communicator of the ranks that have not failed, the same on all of them."""
        made, request = RecoveryMethods.Ishrink(self)
        request.Wait()
        return made

    def Ishrink(self) -> tuple[Self, Request]:
        """Start a Shrink. The communicator can be used once the request is complete."""
        if not _is_served(state := state_of(self)):
            state.check_whole()
            return self._of(create.duplicate(state)), request_for(Operation())
        from rte.mpi.comm import agreement

        made = self._of(state.unopened_child())
        return made, request_for(agreement.Shrink(state, made._state, made._release))
