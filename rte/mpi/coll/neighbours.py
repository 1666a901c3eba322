"""Collectives on objects among the neighbours in a topology."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rte.mpi.base.constants import ERR_TOPOLOGY, PROC_NULL
from rte.mpi.binding.core.handle import Handle
from rte.mpi.binding.pickling.payload import Payload, dump
from rte.mpi.coll import kinds, objects
from rte.mpi.coll.object_exchange import ObjectExchange
from rte.mpi.context.state import CommState, state_of
from rte.mpi.context.topology import Topology

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def topology_of(state: CommState) -> Topology:
    if state.topology is None:
        raise state.fail(ERR_TOPOLOGY, "the communicator has none")
    return state.topology


def allgather_objects(comm: Handle, obj: Any) -> list[Any]:
    state = state_of(comm)
    topology = topology_of(state)
    payloads = [dump(obj)] * len(topology.destinations)
    return _swap_objects(state, kinds.NEIGHBOR_ALLGATHER, topology, payloads)


def alltoall_objects(comm: Handle, items: Iterable[Any] | None) -> list[Any]:
    state = state_of(comm)
    topology = topology_of(state)
    payloads = objects.one_for_each(items, len(topology.destinations))
    return _swap_objects(state, kinds.NEIGHBOR_ALLTOALL, topology, payloads)


def _swap_objects(
    state: CommState, kind: int, topology: Topology, payloads: Sequence[Payload]
) -> list[Any]:
    sends = zip(topology.destinations, payloads, strict=True)
    filled = [position for position in topology.arrivals if topology.sources[position] != PROC_NULL]
    arrived = ObjectExchange(state, kind).across(
        [(peer, payload) for peer, payload in sends if peer != PROC_NULL],
        [topology.sources[position] for position in filled],
    )
    received = [None] * len(topology.sources)
    for position, payload in zip(filled, arrived, strict=True):
        received[position] = payload.load()
    return received
