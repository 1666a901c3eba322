"""The language in which algorithms write a collective's steps."""

import copy
from collections.abc import Callable, Hashable
from functools import cache, lru_cache
from typing import NamedTuple

from rte.mpi.engine.collective import Plan
from rte.mpi.errorclasses import ERR_TRUNCATE
from rte.mpi.errors import error

SEND, RECEIVE, COPY, REDUCE, WAIT = range(5)  # as in engine/schedule.pxd
SCRATCH, INPUT, OUTPUT = range(3)  # slots

(
    BARRIER, BCAST, GATHER, SCATTER, ALLGATHER, ALLTOALL, NEIGHBOURS,
    REDUCE_TO_ROOT, ALLREDUCE, REDUCE_SCATTER, SCAN, EXSCAN,
) = range(12)  # fmt: skip

_ALIGNMENT = 64


class Piece(NamedTuple):
    """A stretch of a slot, in packed bytes."""

    slot: int
    offset: int
    size: int

    def cut(self, offset: int, size: int) -> "Piece":
        return Piece(self.slot, self.offset + offset, size)

    def split(self, sizes: list[int]) -> list["Piece"]:
        pieces, offset = [], 0
        for size in sizes:
            pieces.append(self.cut(offset, size))
            offset += size
        return pieces

    def split_evenly(self, count: int, unit: int = 1) -> list["Piece"]:
        share, rest = divmod(self.size // unit, count)
        return self.split([(share + (index < rest)) * unit for index in range(count)])


NOTHING = Piece(SCRATCH, 0, 0)


class Place:
    """All that a plan depends on of its communicator. Equal places are one object."""

    def __init__(self, rank: int, size: int, peers: int, is_inter: bool, one_host: bool) -> None:
        self.rank, self.size, self.peers = rank, size, peers
        self.is_inter, self.one_host = is_inter, one_host


place_of = cache(Place)


class Planner:
    """Sends and receives only start; a piece that they use is free again after `wait`."""

    def __init__(self, place: Place) -> None:
        self.rank, self.size, self.peers = place.rank, place.size, place.peers
        self.is_inter, self.one_host = place.is_inter, place.one_host
        self.steps: list[tuple[int, int, Piece, Piece, Piece]] = []
        self._scratch: list[Piece] = [NOTHING]
        self._first_peer = 0

    def within_group(self) -> "Planner":
        """Go on with the same plan, among an intercommunicator's local group."""
        local = copy.copy(self)
        local.is_inter, local.peers, local._first_peer = False, self.size, self.peers
        return local

    def scratch(self, size: int) -> Piece:
        used = self.scratch_size()
        self._scratch.append(Piece(SCRATCH, used + -used % _ALIGNMENT, size))
        return self._scratch[-1]

    def scratch_size(self) -> int:
        return self._scratch[-1].offset + self._scratch[-1].size

    def send(self, piece: Piece, peer: int) -> None:
        self.steps.append((SEND, self._first_peer + peer, NOTHING, piece, NOTHING))

    def receive(self, piece: Piece, peer: int) -> None:
        self.steps.append((RECEIVE, self._first_peer + peer, piece, NOTHING, NOTHING))

    def copy(self, source: Piece, target: Piece) -> None:
        if source.size > target.size:
            detail = f"this rank sends itself {source.size} bytes, and has room for {target.size}"
            raise error(ERR_TRUNCATE, detail)
        if source != target and source.size:
            self.steps.append((COPY, 0, target.cut(0, source.size), source, NOTHING))

    def reduce(self, target: Piece, left: Piece, right: Piece) -> None:
        """``target = left op right``, where the left comes from lower ranks."""
        self.steps.append((REDUCE, 0, target, left, right))

    def wait(self) -> None:
        if self.steps and self.steps[-1][0] != WAIT:
            self.steps.append((WAIT, 0, NOTHING, NOTHING, NOTHING))


@lru_cache(maxsize=512)
def plan(kind: int, algorithm: Callable[..., None], place: Place, *shape: Hashable) -> Plan:
    planner = Planner(place)
    algorithm(planner, *shape)
    planner.wait()
    steps = [
        (action, peer, max(target.size, left.size), target[:2], left[:2], right[:2])
        for action, peer, target, left, right in planner.steps
    ]
    return Plan(kind, steps, planner.scratch_size())
