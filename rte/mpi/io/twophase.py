"""Collective access where the ranks' small blocks interleave to fill a stretch of the file.

Rather than make a system call for each block, the ranks trade their data, so that each reads or
writes one large window of the file in a round.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from rte.mpi.binding.buffers.layout import Layout
from rte.mpi.binding.buffers.memory import buffer
from rte.mpi.binding.buffers.region import Region, parse
from rte.mpi.coll import objects, prepare
from rte.mpi.comm.communicator import Intracomm
from rte.mpi.datatype.memory import packed
from rte.mpi.io import disk
from rte.mpi.io.agreement import Agreement

_WINDOW = 1 << 20
_SAMPLE = 64 << 10  # bytes whose blocks are counted

# From these sizes on, a system call for each block costs less than the trade.
_LARGE_LOCAL_BLOCK, _LARGE_REMOTE_BLOCK = 512, 32 << 10
_FEW_BLOCKS = 64
_COPIES = 3  # that a trade makes of each byte; besides, it costs about as much as reading a window


class Share(NamedTuple):
    """A rank's part in a collective access: `size` bytes in so many blocks, `start` to `end`."""

    start: int
    end: int
    size: int
    blocks: int


def share_of(view: Layout, skip: int, size: int) -> Share | None:
    """None if the view is out of order, and cannot be cut by offset."""
    if not size:
        return Share(0, 0, 0, 0)
    if not view.ascending:
        return None
    sample = min(size, _SAMPLE)
    blocks = sum(count for _, count, _, _ in disk.runs_of(view, skip, sample, 0)) * size // sample
    start, last = disk.offset_of(view, skip), disk.offset_of(view, skip + size - 1)
    return Share(start, last + 1, size, blocks if last - start >= size else 1)


def stretch_worth_trading(
    call: Agreement, own: Share | None, is_local: bool, writing: bool
) -> range | None:
    shares = call.allgather(own and tuple(own))  # a plain tuple is much quicker to pickle
    if None in shares:
        return None
    busy = [each for each in shares if each and each[2]]
    if len(busy) < 2:
        return None
    starts, ends, sizes, counts = zip(*busy, strict=True)
    stretch, size = range(min(starts), max(ends)), sum(sizes)
    if is_local and not writing and sum(ends) - sum(starts) < _COPIES * size + _WINDOW * len(busy):
        return None  # each reads its gaps along with its blocks
    large_block = _LARGE_LOCAL_BLOCK if is_local else _LARGE_REMOTE_BLOCK
    is_fine = sum(counts) > max(_FEW_BLOCKS * len(busy), size // large_block)
    return stretch if is_fine and size >= len(stretch) else None


class _Round(NamedTuple):
    own: Region  # the part of this rank's data that lies in the round's windows
    sizes: list[int]  # of that, in each rank's window
    window: Layout  # this rank's window, in the file
    places: list[Layout]  # where each rank's data lies in that window


class Trade:
    """Every rank runs all rounds. An error of the file system is raised only after the last."""

    def __init__(self, call: Agreement, descriptor: int, stretch: range) -> None:
        self._group, self._kind = call.group, call.kind
        self._descriptor, self._stretch = descriptor, stretch
        self._failure: OSError | None = None

    def write(self, view: Layout, skip: int, data: Region) -> None:
        for own, sizes, window, places in self._rounds(view, skip, data):
            everyone = Layout((0, 1, 0, place) for place in places)
            arrived = buffer.allocate(everyone.size)
            self._exchange([packed(own), sizes], [arrived, [place.size for place in places]])
            try:
                self._store(window, everyone, arrived)
            except OSError as failure:
                self._failure = failure
        if self._failure:
            raise self._failure

    def read(self, view: Layout, skip: int, data: Region) -> None:
        """The stretch must lie within the file."""
        for own, sizes, window, places in self._rounds(view, skip, data):
            content = buffer.allocate(window.size, clear=True)
            try:
                disk.read(self._descriptor, window, 0, parse(content, True))
            except OSError as failure:
                self._failure = failure
            wanted = packed(parse([content, 1, Layout((0, 1, 0, place) for place in places)]))
            arrived = packed(own)
            self._exchange([wanted, [place.size for place in places]], [arrived, sizes])
            if not own.layout.contiguous:
                parse(arrived).copy_to(own)
        if self._failure:
            raise self._failure

    def _rounds(self, view: Layout, skip: int, data: Region) -> Iterator[_Round]:
        group, stretch = self._group, self._stretch
        width = min(_WINDOW, -(-len(stretch) // group.size))
        for first in stretch[:: width * group.size]:
            edges = [min(first + rank * width, stretch.stop) for rank in range(group.size + 1)]
            cuts = [min(max(disk.bytes_before(view, e), skip), skip + data.size) for e in edges]
            sizes = [end - start for start, end in pairwise(cuts)]
            parts = zip(cuts, sizes, edges, strict=False)
            runs = [disk.runs_of(view, *part) for part in parts]
            places = objects.alltoall(group, runs, self._kind)
            start, end = edges[group.rank : group.rank + 2]
            own, window = (
                data.part(cuts[0] - skip, sum(sizes)),
                Layout([(start, 1, 0, end - start)]),
            )
            yield _Round(own, sizes, window, list(map(Layout, places)))

    def _exchange(self, sent: list[object], received: list[object]) -> None:
        comm = Intracomm._of(self._group)
        prepare.alltoallv(comm, [*sent, "B"], [*received, "B"]).run()
        comm._destroy()

    def _store(self, window: Layout, places: Layout, arrived: buffer) -> None:
        content = bytearray(window.size)
        parse(b"\1" * places.size).copy_to(parse([content, 1, places], True))
        if 0 in content:  # the bytes in between are not ours to write
            disk.write(self._descriptor, Layout([(window.lb, 1, 0, places)]), 0, parse(arrived))
        else:
            parse(arrived).copy_to(parse([content, 1, places], True))
            disk.write(self._descriptor, window, 0, parse(content))
