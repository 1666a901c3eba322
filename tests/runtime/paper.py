"""Runs the collectives' plans on paper, for sizes and placements that no test machine has.

Memory holds (rank, index) in place of items, and a reduction makes a list of its two operands. So a
result shows exactly what went into it, and in what order.
"""

from collections import Counter, defaultdict, deque
from itertools import accumulate

from rte.mpi.coll import plan as language
from rte.mpi.coll.plan import INPUT, NONE, OUTPUT, SCRATCH, Shape
from rte.mpi.coll.planning import write_plan
from rte.mpi.coll.table import TABLE
from rte.mpi.context.placement import Place

used = set()  # the algorithms that have been run


def _noting(algorithm):
    def noted(*arguments):
        used.add(algorithm)
        algorithm(*arguments)

    return noted


NOTING_TABLE = {name: [(_noting(a), suits) for a, suits in rows] for name, rows in TABLE.items()}


def items(rank, count, start=0):
    return [(rank, index) for index in range(start, start + count)]


class Rank:
    """`sources` and `targets` are lists of blocks. With no sources, the call is IN_PLACE."""

    def __init__(self, place, shape, sources, targets):
        self.plan = write_plan(shape, place, table=NOTING_TABLE)
        self._lengths = {INPUT: list(map(len, sources)), OUTPUT: list(map(len, targets)), NONE: []}
        self._lengths[SCRATCH] = []
        for like in self.plan.scratch:
            self._lengths[SCRATCH].append(len(self.where(like)))
        self.memory = {
            INPUT: tuple(item for block in sources for item in block),
            OUTPUT: [item for block in targets for item in block],
            SCRATCH: [None] * sum(self._lengths[SCRATCH]),
            NONE: [],
        }

    def where(self, piece):
        lengths = self._lengths[piece.slot]
        assert piece.first + piece.length <= len(lengths), piece
        has_gaps = self.plan.shape.name.endswith(("v", "w")) and not self.plan.shape.in_a_row
        assert piece.length <= 1 or piece.slot == SCRATCH or not has_gaps
        edges = [0, *accumulate(lengths)]
        whole = range(edges[piece.first], edges[piece.first + piece.length])
        if not piece.parts:
            return whole
        ends = piece.share, piece.share + piece.shares
        return whole[slice(*(len(whole) * end // piece.parts for end in ends))]

    def get(self, piece):
        return [self.memory[piece.slot][index] for index in self.where(piece)]

    def put(self, piece, values):
        for index, value in zip(self.where(piece), values, strict=True):
            self.memory[piece.slot][index] = value


class Run:
    """Data moves as late as it may, at the wait, which shows up a piece that is reused too soon.

    ``buffers(rank)`` gives its sources and targets. `size` chooses the algorithm, whatever theirs.
    """

    def __init__(self, hosts, name, size, buffers, **traits):
        self.hosts, self.messages, self.ranks = hosts, [], []
        for rank in range(len(hosts)):
            sources, targets = buffers(rank)
            in_place = not (targets if name.startswith("scatter") else sources)
            shape = Shape(name, size, **{"in_place": in_place, **traits})
            self.ranks.append(Rank(Place(rank, hosts, None), shape, sources, targets))
        self._offers, self._steps = defaultdict(deque), 0
        running = [self._execute(rank) for rank in range(len(hosts))]
        while running:
            before = self._steps, len(self.messages)
            running = [each for each in running if next(each, None)]
            assert not running or before != (self._steps, len(self.messages)), "deadlock"
        assert not any(self._offers.values())
        self.results = [rank.memory[OUTPUT] for rank in self.ranks]

    def _execute(self, rank):
        own, sends, receives = self.ranks[rank], [], []
        for action, peer, target, left, right in own.plan.steps:
            self._steps += 1
            if action == language.SEND or (action == language.SEND_IF_ANY and own.where(left)):
                sends.append((rank, peer))
                self._offers[rank, peer].append(left)
            elif action == language.RECEIVE or (
                action == language.RECEIVE_IF_ANY and own.where(target)
            ):
                receives.append((peer, target))
            elif action == language.COPY:
                own.put(target, own.get(left))
            elif action == language.REDUCE:
                own.put(target, map(list, zip(own.get(left), own.get(right), strict=True)))
            elif action == language.WAIT:
                while receives or any(self._offers[pair] for pair in sends):
                    receives = [each for each in receives if not self._take(rank, *each)]
                    yield "waits"
                sends.clear()

    def _take(self, rank, sender, target):
        if offers := self._offers[sender, rank]:
            values = self.ranks[sender].get(offers.popleft())
            self.ranks[rank].put(target, values)
            self.messages.append((sender, rank, len(values)))
            return True
        return False

    def _busiest(self, weigh, between_hosts=False):
        """The most that one rank, or one host over the network, sends."""
        load = Counter()
        for sender, receiver, size in self.messages:
            if not between_hosts:
                load[sender] += weigh(size)
            elif self.hosts[sender] != self.hosts[receiver]:
                load[self.hosts[sender]] += weigh(size)
        return max(load.values(), default=0)

    def most_messages(self, **where):
        return self._busiest(lambda _: 1, **where)

    def most_items(self, **where):
        return self._busiest(lambda size: size, **where)
