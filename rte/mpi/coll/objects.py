"""Collectives on Python objects. Every rank gets copies, of its own objects too.

Reductions group their operands as mpi4py does, since floating-point results depend on that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import reduce as fold_left

from rte.mpi.base.constants import ERR_COUNT, PROC_NULL
from rte.mpi.base.errors import error
from rte.mpi.binding.pickling.payload import Payload, dump
from rte.mpi.coll import kinds
from rte.mpi.coll.object_exchange import FEW, ObjectExchange, load_all
from rte.mpi.context.placement import powers_of_two_below
from rte.mpi.context.state import CommState

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

Combine = Callable[["Any", "Any"], "Any"]

fast_reduce = True  # as in mpi4py.rc; if false, objects are combined one by one from the left


def one_for_each(items: Iterable[Any] | None, ranks: int) -> list[Payload]:
    listed = [None] * ranks if items is None else list(items)
    if len(listed) != ranks:
        raise error(ERR_COUNT, f"{len(listed)} items for {ranks} ranks", ValueError)
    return [dump(item) for item in listed]


def bcast(state: CommState, obj: Any, root: int, kind: int = kinds.BCAST) -> Any:
    is_root, exchange = state.is_root(root), ObjectExchange(state, kind)
    if not state.is_inter:
        return exchange.spread(obj, state.place.tree(root))
    if is_root:
        exchange.across([(0, dump(obj))])
    elif root != PROC_NULL:
        return _spread_from_across(state, exchange, [], root)
    return None


def gather(state: CommState, obj: Any, root: int, kind: int = kinds.GATHER) -> list[Any] | None:
    is_root, exchange = state.is_root(root), ObjectExchange(state, kind)
    if is_root:
        own = [] if state.is_inter else [(root, dump(obj))]
        return load_all(exchange.across(own, range(state.remote_size)))
    if root != PROC_NULL:
        exchange.across([(root, dump(obj))])
    return None


def scatter(state: CommState, items: Iterable[Any] | None, root: int) -> Any:
    is_root = state.is_root(root)
    sends = enumerate(one_for_each(items, state.remote_size) if is_root else [])
    received = ObjectExchange(state, kinds.SCATTER).across(sends, [root] if root >= 0 else [])
    return received[0].load() if received else None


def allgather(state: CommState, obj: Any, kind: int = kinds.ALLGATHER) -> list[Any]:
    if state.is_inter:
        return list(_fold_for_all(state, [obj], list.__iadd__, kind))
    return allgather_in_group(state, obj, kind)


def allgather_in_group(state: CommState, obj: Any, kind: int) -> list[Any]:
    exchange = ObjectExchange(state, kind)
    if state.size <= FEW:
        return load_all(exchange.to_each(dump(obj, True)))
    tree = state.place.tree()
    return list(exchange.spread(exchange.fold([obj], list.__iadd__, tree), tree))


def from_other_leader(state: CommState, obj: Any, kind: int) -> Any:
    """In an intercommunicator, return the object of the remote group's rank 0."""
    return _spread_from_across(state, ObjectExchange(state, kind), [obj], 0)


def concatenate(state: CommState, record: bytes, kind: int) -> bytes:
    """An allgather in the local group that pickles nothing."""
    return ObjectExchange(state, kind).concatenate(record)


def alltoall(
    state: CommState, items: Iterable[Any] | None, kind: int = kinds.ALLTOALL
) -> list[Any]:
    sends = enumerate(one_for_each(items, state.remote_size))
    return load_all(ObjectExchange(state, kind).across(sends, range(state.remote_size)))


def reduce(state: CommState, obj: Any, combine: Combine, root: int) -> Any:
    if not fast_reduce:
        operands = gather(state, obj, root, kinds.REDUCE)
        return operands and fold_left(combine, operands)
    is_root, exchange = state.is_root(root), ObjectExchange(state, kinds.REDUCE)
    if root >= 0:
        total = exchange.fold(obj, combine, state.place.tree())
        if state.rank == 0:
            if is_root:
                return total
            exchange.across([(root, dump(total))])
    return exchange.across(sources=[0])[0].load() if is_root else None


def allreduce(state: CommState, obj: Any, combine: Combine) -> Any:
    if not fast_reduce:
        return fold_left(combine, allgather(state, obj, kinds.ALLREDUCE))
    return _fold_for_all(state, obj, combine, kinds.ALLREDUCE)


def _fold_for_all(state: CommState, obj: Any, combine: Combine, kind: int) -> Any:
    exchange, tree = ObjectExchange(state, kind), state.place.tree()
    total = exchange.fold(obj, combine, tree)
    if state.is_inter:
        return _spread_from_across(state, exchange, [total], 0)
    return exchange.spread(total, tree)


def _spread_from_across(
    state: CommState, exchange: ObjectExchange, offered: list[Any], peer: int
) -> Any:
    """Rank 0 gives a peer in the other group what is offered, and its group the peer's object."""
    packed = None
    if state.rank == 0:
        [packed] = exchange.across([(peer, dump(obj)) for obj in offered], [peer])
    return exchange.spread(None, state.place.tree(), packed)


def scan(state: CommState, obj: Any, combine: Combine, inclusive: bool) -> Any:
    """Recursive doubling: in each round, two neighbouring blocks of ranks swap their totals."""
    kind = kinds.SCAN if inclusive else kinds.EXSCAN
    if not fast_reduce:
        operands = allgather(state, obj, kind)[: state.rank + inclusive]
        return fold_left(combine, operands) if operands else None
    exchange, rank = ObjectExchange(state, kind), state.rank
    total = dump(obj)  # of this rank's block; kept packed, as `combine` may change its operands
    prefix = [total.load()] if inclusive else []
    for distance in powers_of_two_below(state.size):
        partner, is_last = rank ^ distance, 2 * distance >= state.size
        if partner >= state.size:
            continue
        sends = [(partner, total)] if rank < partner or not is_last else []
        arrived = exchange.within(sends, [partner] if partner < rank or not is_last else [])
        for theirs in load_all(arrived):
            if not is_last:
                pair = (
                    [dump(theirs).load(), total.load()]
                    if partner < rank
                    else [total.load(), theirs]
                )
                total = dump(combine(*pair))
            if partner < rank:
                prefix = [combine(theirs, *prefix) if prefix else theirs]
    return prefix[0] if prefix else None
