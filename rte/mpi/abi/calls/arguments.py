"""C's buffers and strings, as ``rte.MPI`` takes and gives them."""

from __future__ import annotations

import os

from rte.mpi.abi.pointers import Array, object_or_null
from rte.mpi.base.constants import BUFFER_AUTOMATIC, ERR_BUFFER, ERR_SIZE, IN_PLACE, ROOT
from rte.mpi.base.errors import error
from rte.mpi.binding.buffers.memory import buffer
from rte.mpi.binding.buffers.region import Address
from rte.mpi.context.state import state_of
from rte.mpi.datatype.datatype import Datatype
from rte.mpi.datatype.predefined import BYTE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_IN_PLACE = int(IN_PLACE)

# Buffers


def data(address: int, count: int, datatype: Datatype) -> Any:
    """No items need no datatype."""
    if address == _IN_PLACE:
        return IN_PLACE
    return [Address(address), count, datatype if count or datatype else BYTE]


def blocks(address: int, counts: Array, displacements: Array, datatype: Datatype, n: int) -> Any:
    if address == _IN_PLACE:
        return IN_PLACE
    sizes = counts[:n]
    return [
        Address(address),
        sizes,
        displacements[:n],
        datatype if any(sizes) or datatype else BYTE,
    ]


def typed_blocks(address: int, counts: Array, displacements: Array, types: Array, n: int) -> Any:
    if address == _IN_PLACE:
        return IN_PLACE
    pairs = zip(sizes := counts[:n], types.numbers(n), strict=True)
    datatypes = [object_or_null(Datatype, number) if size else BYTE for size, number in pairs]
    return [Address(address), sizes, displacements[:n], datatypes]


def scattered(source: int, target: int, counts: Array, datatype: Datatype, comm: Any) -> Any:
    """The first three arguments of Reduce_scatter."""
    state = state_of(comm)
    sizes = counts[: state.size]
    own = sum(sizes) if source == _IN_PLACE else sizes[state.rank]
    return data(source, sum(sizes), datatype), data(target, own, datatype), sizes


def memory(address: int, size: int) -> buffer:
    if size < 0:
        raise error(ERR_SIZE, f"size is {size}")
    if size and not address:
        raise error(ERR_BUFFER, f"there are no {size} bytes at NULL")
    return buffer.fromaddress(address, size)


def attached_buffer(address: int, size: int) -> Any:
    return BUFFER_AUTOMATIC if address == int(BUFFER_AUTOMATIC) else memory(address, size)


def address_and_size(detached: Any) -> tuple[int, int]:
    return (
        (detached.address, len(detached)) if type(detached) is buffer else (int(detached or 0), 0)
    )


def triples(address: int, count: int) -> list[tuple[int, ...]]:
    numbers = Array(address, 4, int)[: 3 * count]
    return [tuple(numbers[start : start + 3]) for start in range(0, len(numbers), 3)]


# How many blocks a buffer has. These ask the state, since tools would see a method's call.


def is_root(comm: Any, root: int) -> bool:
    state = state_of(comm)
    return root == (ROOT if state.is_inter else state.rank)


def peers(comm: Any) -> int:
    return state_of(comm).remote_size


def sources(comm: Any, call: str) -> int:
    return int(comm.indegree) if call.startswith("Neighbor") else peers(comm)


def destinations(comm: Any, call: str) -> int:
    return int(comm.outdegree) if call.startswith("Neighbor") else peers(comm)


# Strings. The room for one includes its final 0.


def text(value: str, room: int | None = None) -> bytes:
    return os.fsencode(value)[: room and room - 1]


def text_and_length(value: str, room: int) -> tuple[bytes, int]:
    return (encoded := text(value, room)), len(encoded)


def length_and_text(value: str, room: int) -> tuple[int, bytes | None]:
    """For a caller that may ask with no room how much it needs."""
    return len(text(value)) + 1, text(value, room) if room > 0 else None
