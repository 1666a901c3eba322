"""Collectives on Python objects. Every rank gets copies, of its own objects too."""

from collections.abc import Callable, Iterable
from typing import Any

from rte.mpi.coll import plan as kinds
from rte.mpi.coll.trees import powers_of_two_below, tree
from rte.mpi.commstate import CommState
from rte.mpi.constants import PROC_NULL
from rte.mpi.engine.pickling import Payload, dump
from rte.mpi.engine.transmission import receive_payload, send_payload
from rte.mpi.errorclasses import ERR_COUNT
from rte.mpi.errors import error

Combine = Callable[[Any, Any], Any]

_FEW = 8  # up to this many ranks, each talks to each


class Conversation:
    """The messages of one collective. It addresses the local group, and `across` the other."""

    def __init__(self, state: CommState, kind: int) -> None:
        self._state, self._tag = state, state.next_tag(kind)
        self._first = state.remote_size if state.is_inter else 0
        self.rank, self.size, self._radix = state.rank, state.size, state.place.radix

    def across(
        self, sends: Iterable[tuple[int, Payload]] = (), sources: Iterable[int] = ()
    ) -> list[Payload]:
        """Exchange with the ranks that the communicator's own numbers address."""
        state, tag = self._state, self._tag
        outgoing = [send_payload(state, payload, peer, tag) for peer, payload in sends]
        incoming = [receive_payload(state, peer, tag) for peer in sources]
        for send in outgoing:
            send.wait()
        return [receive.wait() for receive in incoming]

    def within(
        self, sends: Iterable[tuple[int, Payload]] = (), sources: Iterable[int] = ()
    ) -> list[Payload]:
        if first := self._first:
            sends = [(first + peer, payload) for peer, payload in sends]
            sources = [first + peer for peer in sources]
        return self.across(sends, sources)

    def spread(self, payload: Payload | None, root: int) -> Any:
        parent, children = tree(self.rank, self.size, root, self._radix)
        if parent is not None:
            [payload] = self.within(sources=[parent])
        assert payload is not None
        self.within([(child, payload) for child in reversed(children)])
        return payload.load()

    def fold(self, obj: Any, combine: Combine) -> Any:
        """Combine the group's objects in rank order, at rank 0."""
        parent, children = tree(self.rank, self.size, 0, self._radix)
        if children or parent is None:
            obj = dump(obj).load()  # the operation may change its operands
        for child in children:
            obj = combine(obj, self.within(sources=[child])[0].load())
        if parent is not None:
            self.within([(parent, dump(obj))])
        return obj

    def share(self, obj: Any) -> list[Any]:
        if self.size <= _FEW:
            own = dump(obj)
            others = [rank for rank in range(self.size) if rank != self.rank]
            payloads = self.within([(rank, own) for rank in others], others)
            payloads.insert(self.rank, own)
            return _load(payloads)
        everything = self.fold([obj], list.__iadd__)
        return list(self.spread(dump(everything) if self.rank == 0 else None, 0))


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
        return talk.spread(dump(obj) if is_root else None, root)
    if is_root:
        talk.across([(0, dump(obj))])
    elif root != PROC_NULL:
        return talk.spread(talk.across(sources=[root])[0] if state.rank == 0 else None, 0)
    return None


def bcast_in_group(state: CommState, obj: Any, root: int) -> Any:
    return Conversation(state, kinds.BCAST).spread(dump(obj) if state.rank == root else None, root)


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
    talk = Conversation(state, kinds.ALLGATHER)
    if not state.is_inter:
        return talk.share(obj)
    return list(_swap_and_spread(talk, talk.fold([obj], list.__iadd__)))


def allgather_in_group(state: CommState, obj: Any) -> list[Any]:
    return Conversation(state, kinds.ALLGATHER).share(obj)


def alltoall(state: CommState, items: Iterable[Any] | None) -> list[Any]:
    sends = enumerate(one_for_each(items, state.remote_size))
    return _load(Conversation(state, kinds.ALLTOALL).across(sends, range(state.remote_size)))


def reduce(state: CommState, obj: Any, combine: Combine, root: int) -> Any:
    is_root, talk = state.is_root(root), Conversation(state, kinds.REDUCE_TO_ROOT)
    if root >= 0:
        total = talk.fold(obj, combine)
        if state.rank == 0:
            if is_root:
                return total
            talk.across([(root, dump(total))])
    return talk.across(sources=[0])[0].load() if is_root else None


def allreduce(state: CommState, obj: Any, combine: Combine) -> Any:
    talk = Conversation(state, kinds.ALLREDUCE)
    total = talk.fold(obj, combine)
    if state.is_inter:
        return _swap_and_spread(talk, total)
    return talk.spread(dump(total) if state.rank == 0 else None, 0)


def _swap_and_spread(talk: Conversation, total: Any) -> Any:
    """Give each group of an intercommunicator what the other's rank 0 holds."""
    return talk.spread(talk.across([(0, dump(total))], [0])[0] if talk.rank == 0 else None, 0)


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
