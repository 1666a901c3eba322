"""Collectives on Python objects. Every rank gets copies, of its own objects too."""

from collections.abc import Callable, Iterable

from rte.mpi.coll import plan as kinds
from rte.mpi.coll.trees import powers_of_two_below
from rte.mpi.commstate import CommState
from rte.mpi.constants import PROC_NULL
from rte.mpi.engine.conversation import Conversation
from rte.mpi.engine.pickling import Payload, dump
from rte.mpi.errorclasses import ERR_COUNT
from rte.mpi.errors import error
from rte.mpi.hints import Any

Combine = Callable[[Any, Any], Any]

_FEW = 4  # up to this many ranks, each talks to each


def _load(payloads: list[Payload]) -> list[Any]:
    return [payload.load() for payload in payloads]


def one_for_each(items: Iterable[Any] | None, ranks: int) -> list[Payload]:
    listed = [None] * ranks if items is None else list(items)
    if len(listed) != ranks:
        raise error(ERR_COUNT, f"{len(listed)} items for {ranks} ranks", ValueError)
    return [dump(item) for item in listed]


def bcast(state: CommState, obj: Any, root: int) -> Any:
    is_root, talk = state.is_root(root), Conversation(state, kinds.BCAST)
    if not state.is_inter:
        return talk.spread(obj, state.place.tree(root))
    if is_root:
        talk.across([(0, dump(obj))])
    elif root != PROC_NULL:
        return _spread_from_across(state, talk, [], root)
    return None


def gather(state: CommState, obj: Any, root: int) -> list[Any] | None:
    is_root, talk = state.is_root(root), Conversation(state, kinds.GATHER)
    if is_root:
        own = [] if state.is_inter else [(root, dump(obj))]
        return _load(talk.across(own, range(state.remote_size)))
    if root != PROC_NULL:
        talk.across([(root, dump(obj))])
    return None


def scatter(state: CommState, items: Iterable[Any] | None, root: int) -> Any:
    is_root = state.is_root(root)
    sends = enumerate(one_for_each(items, state.remote_size) if is_root else [])
    received = Conversation(state, kinds.SCATTER).across(sends, [root] if root >= 0 else [])
    return received[0].load() if received else None


def allgather(state: CommState, obj: Any) -> list[Any]:
    if state.is_inter:
        return list(allreduce(state, [obj], list.__iadd__, kinds.ALLGATHER))
    return allgather_in_group(state, obj)


def allgather_in_group(state: CommState, obj: Any) -> list[Any]:
    talk, tree = Conversation(state, kinds.ALLGATHER), state.place.tree()
    if state.size > _FEW:
        return list(talk.spread(talk.fold([obj], list.__iadd__, tree), tree))
    own = dump(obj)
    others = [rank for rank in range(state.size) if rank != state.rank]
    payloads = talk.within([(rank, own) for rank in others], others)
    payloads.insert(state.rank, own)
    return _load(payloads)


def alltoall(state: CommState, items: Iterable[Any] | None) -> list[Any]:
    sends = enumerate(one_for_each(items, state.remote_size))
    return _load(Conversation(state, kinds.ALLTOALL).across(sends, range(state.remote_size)))


def reduce(state: CommState, obj: Any, combine: Combine, root: int) -> Any:
    is_root, talk = state.is_root(root), Conversation(state, kinds.REDUCE_TO_ROOT)
    if root >= 0:
        total = talk.fold(obj, combine, state.place.tree())
        if state.rank == 0:
            if is_root:
                return total
            talk.across([(root, dump(total))])
    return talk.across(sources=[0])[0].load() if is_root else None


def allreduce(state: CommState, obj: Any, combine: Combine, kind: int = kinds.ALLREDUCE) -> Any:
    talk, tree = Conversation(state, kind), state.place.tree()
    total = talk.fold(obj, combine, tree)
    if state.is_inter:
        return _spread_from_across(state, talk, [total], 0)
    return talk.spread(total, tree)


def _spread_from_across(state: CommState, talk: Conversation, offered: list[Any], peer: int) -> Any:
    """Rank 0 gives a peer in the other group what is offered, and its group the peer's object."""
    packed = None
    if state.rank == 0:
        [packed] = talk.across([(peer, dump(obj)) for obj in offered], [peer])
    return talk.spread(None, state.place.tree(), packed)


def scan(state: CommState, obj: Any, combine: Combine, inclusive: bool) -> Any:
    talk = Conversation(state, kinds.SCAN if inclusive else kinds.EXSCAN)

    def shift(value: Any, distance: int) -> list[Any]:
        ahead, behind = state.rank + distance, state.rank - distance
        sends = [(ahead, dump(value))] if ahead < state.size else []
        return _load(talk.within(sends, [behind] if behind >= 0 else []))

    running = dump(obj).load()
    for distance in powers_of_two_below(state.size):
        for earlier in shift(running, distance):
            running = combine(earlier, running)
    return running if inclusive else next(iter(shift(running, 1)), None)
