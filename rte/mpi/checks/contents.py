"""What a buffer holds, and where."""

import marshal
import mmap
import os
import zlib
from collections.abc import Iterator
from functools import lru_cache
from itertools import cycle, groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple

from rte.mpi.binding.buffers.region import Region, expose, parse
from rte.mpi.checks.array_order import Order, order_of
from rte.mpi.datatype.memory import bounds, packed
from rte.mpi.datatype.state import TypeState

Signature = tuple[tuple[str, int], ...]  # one item, as kinds of element with their bytes

_MOST_RUNS = 1000  # of a signature; past them, types are not compared
_WIDEST = 1 << 40  # of two buffers with gaps that are compared byte by byte
_KINDS = {"b": "bool", "c": "complex", "f": "float", "i": "int", "u": "uint"}


class Contents(NamedTuple):
    """An empty signature means raw bytes, which may stand for anything."""

    size: int
    signature: Signature
    order: Order

    def __str__(self) -> str:
        kinds = ", ".join(dict.fromkeys(kind for kind, _ in self.signature))
        return f"{self.size} bytes of {kinds}" if kinds else f"{self.size} bytes"

    def suits(self, other: "Contents") -> bool:
        """Whether the types agree as far as both go."""
        if not (self.signature and other.signature):
            return True
        size = min(self.size, other.size)
        return list(_repeated(self.signature, size)) == list(_repeated(other.signature, size))


def contents_of(
    spec: Any, region: Region, size: int | None = None, is_block: bool = False
) -> Contents:
    layout: Any = region.layout
    memory = spec[0] if isinstance(spec, list | tuple) else spec
    is_raw = layout.element in ("u1", "i1") and not hasattr(memory, "dtype")
    # With a derived datatype or a count, the program has said for itself where the elements lie.
    is_whole = not layout.members and (is_block or region.size == region.capacity)
    return Contents(
        region.size if size is None else size,
        () if is_raw else _signature(layout),
        order_of(memory) if is_whole else None,
    )


@lru_cache(256)
def _signature(layout: TypeState) -> Signature:
    runs = list(islice(_runs(layout), _MOST_RUNS))
    return () if len(runs) == _MOST_RUNS or any(not kind for kind, _ in runs) else tuple(runs)


def _runs(layout: TypeState) -> Iterator[tuple[str, int]]:
    if not layout.members:
        element = layout.element or ""
        kind = f"{_KINDS[element[0]]}{8 * layout.size}" if element[1:].isdigit() else layout.name
        yield "" if layout.name in ("MPI_BYTE", "MPI_PACKED") else kind, layout.size
    for count, member in layout.members:
        runs = _signature(member) or (("", member.size),)
        if len(runs) == 1:
            yield runs[0][0], count * member.size
        else:
            yield from islice(cycle(runs), count * len(runs))


def _repeated(signature: Signature, size: int) -> Iterator[tuple[str, int]]:
    """The first runs in so many bytes, with like neighbours merged."""
    if len({kind for kind, _ in signature}) == 1:
        signature = ((signature[0][0], size),)
    for kind, runs in islice(groupby(cycle(signature), itemgetter(0)), _MOST_RUNS):
        length = 0
        for _, more in runs:
            length += more
            if length >= size:
                break
        if size:
            yield kind, min(length, size)
        if (size := size - length) <= 0:
            return


def checksum(region: Region, size: int | None = None) -> int:
    return zlib.crc32(packed(region)[:size])


def overlap(first: Region, second: Region) -> bool:
    """Columns of one grid interleave without touching, so paint one and look through the other."""
    starts, ends = zip(bounds(first), bounds(second), strict=True)
    if max(starts) >= min(ends) or max(ends) - min(starts) > _WIDEST:
        return False
    if first.layout.contiguous and second.layout.contiguous:
        return True
    no_reserve = 0x4000  # MAP_NORESERVE: only the pages that are painted exist
    canvas = mmap.mmap(-1, max(ends) - min(starts), mmap.MAP_PRIVATE | no_reserve)

    def onto_canvas(region: Region) -> Region:
        layout = region.layout
        origin = region.address - layout.true_lb * layout.contiguous
        return expose(canvas, "B", True).select(layout, origin - min(starts), region.count)

    parse(b"\1" * first.size).copy_to(onto_canvas(first))
    seen = onto_canvas(second)
    return 1 in packed(seen).tobytes()


def write_note(text: str, *details: Any) -> bytes:
    """The text comes first, where the audit at exit can read it."""
    plain = [tuple(each) if isinstance(each, Contents) else each for each in details]
    return os.fsencode(text) + b"\0" + marshal.dumps(plain)


def read_note(note: Any) -> list[Any]:
    text, _, details = bytes(note).partition(b"\0")
    return [os.fsdecode(text), *marshal.loads(details)]
