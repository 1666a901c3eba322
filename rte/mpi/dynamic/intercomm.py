"""Two groups make an intercommunicator. Their leaders talk, and each tells its own group."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import lru_cache

from rte.mpi.base.constants import ERR_COMM, ERR_RANK
from rte.mpi.base.errors import Error
from rte.mpi.binding.core import process
from rte.mpi.binding.core.rank_map import RankMap
from rte.mpi.binding.pickling.payload import dump
from rte.mpi.binding.requests.p2p_request import receive_payload, send_payload
from rte.mpi.coll import kinds, objects
from rte.mpi.context.state import CommState

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Gives the other leader a JSON value, and returns that leader's.
LeaderExchange = Callable[["Any"], "Any"]

_KINDS, _OUR_KIND = 32, 31  # as in BaseCommState.next_tag, where no collective has this kind


def join_groups(
    state: CommState,
    leader: int,
    open_exchange: Callable[[], LeaderExchange],
    kind: int = kinds.CREATE_INTERCOMM,
) -> CommState:
    """Only the leader calls `open_exchange`. If that fails, the whole group raises its error."""
    exchange: LeaderExchange

    def begin() -> tuple[int, str]:
        nonlocal exchange
        exchange = open_exchange()
        our_share = int.from_bytes(os.urandom(8), signed=True)
        their_share, names = exchange([our_share, _names_of(state.local)])
        return our_share ^ their_share, names

    context, names = at_leader(state, leader, begin, kind)
    remote = _named(names)
    if state.local.shared_with(remote):
        raise state.fail(ERR_COMM, "the two groups must have no process in common")
    if state.local.has_other_jobs or remote.has_other_jobs:
        from rte.mpi.dynamic import addresses

        ours = objects.gather(state, addresses.own(), leader, kind)
        for member, contact in zip(
            remote, at_leader(state, leader, lambda: exchange(ours), kind), strict=True
        ):
            addresses.learn(member, *contact)
    return state.child(context, state.local, remote)


@lru_cache(maxsize=64)
def _names_of(members: RankMap) -> str:
    return " ".join(f"{job.hex()}:{rank}" for job, rank in members.identities())


@lru_cache(maxsize=64)
def _named(names: str) -> RankMap:
    pairs = (name.split(":") for name in names.split())
    return RankMap(process.find(bytes.fromhex(job), int(rank)) for job, rank in pairs)


def at_leader(state: CommState, leader: int, task: Callable[[], Any], kind: int) -> Any:
    """Give the whole group the result of the leader's task, or its failure."""
    outcome = None
    if state.is_root(leader):
        try:
            outcome = task()
        except Error as failure:
            objects.bcast(state, failure, leader, kind)
            state.errhandler.call(state, failure)
            raise
    outcome = objects.bcast(state, outcome, leader, kind)
    if isinstance(outcome, Error):
        raise state.fail(int(outcome), outcome._detail)
    return outcome


def exchange_through(bridge: CommState, other: int, tag: int) -> LeaderExchange:
    """The exchange between two leaders that share a communicator."""
    if not 0 <= other < bridge.remote_size:
        detail = f"remote_leader is {other}, and peer_comm has ranks 0 to {bridge.remote_size - 1}"
        raise bridge.fail(ERR_RANK, detail)
    own_tag = (tag * _KINDS + _OUR_KIND) & 0x7FFF_FFFF

    def exchange(value: Any) -> Any:
        outgoing = send_payload(bridge, dump(value), other, own_tag)
        incoming = receive_payload(bridge, other, own_tag)
        outgoing.wait()
        return incoming.wait().load()

    return exchange
