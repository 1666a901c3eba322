"""Revoke, Agree and Shrink through the launcher, in a job that outlives a failure."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

from rte.mpi.base import pmi_session
from rte.mpi.base.constants import ERR_PROC_FAILED
from rte.mpi.binding.core import failures
from rte.mpi.binding.core.rank_map import NOBODY, RankMap
from rte.mpi.binding.requests.operation import Operation
from rte.mpi.context.state import CommState
from rte.protocol import recovery

_SHRINK = -1  # no count of `CommState.next_context` is negative


@lru_cache(maxsize=64)
def _names(members: RankMap) -> str:
    return recovery.write_members((job.hex(), rank) for job, rank in members.identities())


def _tell(cmd: str, state: CommState, **fields: int) -> None:
    assert pmi_session.registry
    pmi_session.registry.tell(cmd, context=state.context, members=_names(state.endpoints), **fields)


def failed_members(state: CommState) -> RankMap:
    return RankMap(filter(None, failures.so_far())).shared_with(state.endpoints)


def acknowledge(state: CommState, count: int) -> int:
    return failures.acknowledge(state.context, count)


def revoke(state: CommState) -> None:
    if not state.is_revoked:
        _tell("rte_revoke", state)
        failures.revoke(state.context)


class Agreement(Operation):
    """Agreements are ordered among themselves, and not with the other collectives."""

    def __init__(self, state: CommState, flag: int) -> None:
        self.comm_state, self._context = state, state.context  # `reopen` may change the state's
        self._number = state.agreements = state.agreements + 1
        self._outcome: tuple[tuple[int, int], int, bool] | None = None
        own, other = state.local[0], state.endpoints[0]
        group = int((own.job, own.rank) > (other.job, other.rank))
        self._heard_group = group ^ state.is_inter
        fields = {"number": self._number, "group": group, "flag": flag}
        _tell("rte_agree", state, **fields, acknowledged=acknowledge(state, 0))

    def is_done(self) -> bool:
        if outcome := failures.take_agreement(self._context, self._number):
            self._outcome = outcome
        return self._outcome is not None


class Agree(Agreement):
    """`flag` holds one C int, which gets the result even if the call then fails."""

    def __init__(self, state: CommState, flag: memoryview) -> None:
        self._flag = flag
        super().__init__(state, flag[0])

    def is_done(self) -> bool:
        if self._outcome is None and super().is_done() and self._outcome:
            self._flag[0] = self._outcome[0][self._heard_group]
        return self._outcome is not None

    def finish(self) -> None:
        if self._outcome and self._outcome[2]:
            detail = f"{self.comm_state.describe_failures()}, and not all have called Ack_failed"
            raise self.comm_state.fail(ERR_PROC_FAILED, detail)


class Shrink(Agreement):
    """It opens `made`, or calls `on_null` if no rank of the remote group is left."""

    def __init__(self, state: CommState, made: CommState, on_null: Callable[[], object]) -> None:
        self._made, self._on_null = made, on_null
        super().__init__(state, 0)

    def finish(self) -> None:
        assert self._outcome
        state, lost = self.comm_state, RankMap(filter(None, failures.so_far()[: self._outcome[1]]))
        local = state.local.without(lost)
        remote = state.remote and state.remote.without(lost)
        if remote == NOBODY:
            self._on_null()
        else:
            self._made.open(hash((state.context, _SHRINK, self._number)), local, remote)
