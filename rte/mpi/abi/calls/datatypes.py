"""Where C's datatypes differ from mpi4py's, which makes them all by the "_c" constructors."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from rte.mpi.abi.more_constants import LB, UB
from rte.mpi.base import constants
from rte.mpi.base.errors import error
from rte.mpi.binding.buffers.memory import buffer
from rte.mpi.binding.buffers.region import parse
from rte.mpi.datatype.datatype import Datatype
from rte.mpi.datatype.predefined import BYTE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeAlias

# Whether a type came from a "_c" constructor, and the same of those that it was made from.
_Origin: TypeAlias = "tuple[bool, list[_Origin | None]]"
_origins: WeakKeyDictionary[object, _Origin] = WeakKeyDictionary()

_C_NAMES = {"MPI_INT_INT": "MPI_2INT", "MPI_LONG_LONG": "MPI_LONG_LONG_INT"}


def made(new: Datatype, large: bool, *parts: Datatype) -> Datatype:
    _origins[new._state] = large, [_origins.get(part._state) for part in parts]
    return new


def struct(lengths: list[int], starts: list[int], types: list[Datatype], large: bool) -> Datatype:
    """MPI_LB and MPI_UB, which the standard has removed, set the bounds."""
    new = made(Datatype.Create_struct(lengths, starts, types), large, *types)
    if LB not in types and UB not in types:
        return new
    lower, upper = ([at for at, it in zip(starts, types, strict=True) if it == x] for x in (LB, UB))
    lb = min(lower, default=new.lb)
    resized = made(new.Create_resized(lb, max(upper, default=new.ub) - lb), large, new)
    new.Free()
    return resized


def name_of(datatype: Datatype) -> str:
    name = datatype.Get_name()
    return _C_NAMES.get(name, name) if datatype.is_named else name


def _lists(datatype: Datatype, asks_large: bool) -> tuple[list[int], list[int], list[int], Any]:
    """Its integers, addresses, large counts and datatypes, which the caller must free."""
    integers, _, counts, parts = datatype.Get_contents()
    is_large, origins = _origins.get(datatype._state) or (asks_large, [])
    if is_large and counts and not asks_large:
        raise error(
            constants.ERR_TYPE, "it was made with large counts; use the _c form of this call"
        )
    for part, origin in zip(parts, origins, strict=False):
        if origin:
            _origins[part._state] = origin
    if is_large:
        return integers, [], counts, parts
    match datatype.combiner:
        case constants.COMBINER_SUBARRAY:
            return [integers[0], *counts, integers[1]], [], [], parts
        case constants.COMBINER_DARRAY:
            return [*integers[:3], *counts, *integers[3:]], [], [], parts
        case constants.COMBINER_HVECTOR | constants.COMBINER_HINDEXED_BLOCK:
            first_address = 2
        case constants.COMBINER_HINDEXED | constants.COMBINER_STRUCT:
            first_address = 1 + counts[0]
        case constants.COMBINER_RESIZED:
            first_address = 0
        case _:
            first_address = len(counts)
    return integers + counts[:first_address], counts[first_address:], [], parts


def envelope(datatype: Datatype, large: bool) -> list[int]:
    lists = ([], [], [], []) if datatype.is_named else _lists(datatype, large)
    for part in lists[3]:
        part.free()
    return [*map(len, lists if large else (*lists[:2], lists[3])), datatype.combiner]


def contents(datatype: Datatype, large: bool, *room: int) -> tuple[list[Any], ...]:
    lists = _lists(datatype, large)
    wanted = lists if large else (*lists[:2], lists[3])
    if any(len(each) > most for each, most in zip(wanted, room, strict=True)):
        raise error(constants.ERR_ARG, "an array is shorter than MPI_Type_get_envelope says")
    return wanted


# Pack_external counts the items by the length of their buffer, which C does not give.


def pack_external(datarep: str, items: Any, packed: buffer, position: int) -> int:
    from rte.mpi.datatype import external32

    return BYTE.Pack_external(datarep, external32.encode(parse(items)), packed, position)


def unpack_external(datarep: str, packed: buffer, position: int, items: Any) -> int:
    from rte.mpi.datatype import external32

    portable = bytearray(items[2].Pack_external_size(datarep, items[1]))
    position = BYTE.Unpack_external(datarep, packed, position, portable)
    external32.decode(parse(portable), parse(items, True))
    return position
