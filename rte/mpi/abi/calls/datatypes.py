"""Where C's datatypes differ from mpi4py's, which makes them all by the "_c" constructors."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from rte.mpi.abi.more_constants import COMPLEX32, INTEGER16, LB, REAL16, UB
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

_C_NAMES = {
    "MPI_INT_INT": "MPI_2INT",
    "MPI_LONG_LONG": "MPI_LONG_LONG_INT",
    "MPI_C_FLOAT_COMPLEX": "MPI_C_COMPLEX",
}
_WIDEST = {
    (constants.TYPECLASS_INTEGER, 16): INTEGER16,
    (constants.TYPECLASS_REAL, 16): REAL16,
    (constants.TYPECLASS_COMPLEX, 32): COMPLEX32,
}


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


def of_size(typeclass: int, size: int) -> Datatype:
    return _WIDEST.get((typeclass, size)) or Datatype.Match_size(typeclass, size)


def _has_large_counts(datatype: Datatype, counts: int, asks_large: bool) -> bool:
    """Of a type that C has not made, the caller gets the form that it asks for."""
    origin = _origins.get(datatype._state)
    if origin and origin[0] and counts and not asks_large:
        detail = "it was made with large counts; use the _c form of this call"
        raise error(constants.ERR_TYPE, detail)
    return origin[0] if origin else asks_large


def _addresses_among(counts: int, combiner: int) -> int:
    """How many of the last counts a constructor without "_c" takes as addresses."""
    if combiner in (constants.COMBINER_HINDEXED, constants.COMBINER_STRUCT):
        return counts // 2
    if combiner in (constants.COMBINER_HVECTOR, constants.COMBINER_HINDEXED_BLOCK):
        return counts - 2
    return counts if combiner == constants.COMBINER_RESIZED else 0


def envelope(datatype: Datatype, large: bool) -> tuple[int, ...]:
    integers, addresses, counts, parts, combiner = datatype.Get_envelope()
    if not _has_large_counts(datatype, counts, large):
        addresses = _addresses_among(counts, combiner)
        integers, counts = integers + counts - addresses, 0
    return integers, addresses, *[counts] * large, parts, combiner


def contents(datatype: Datatype, large: bool, *room: int) -> list[list[Any]]:
    integers, addresses, counts, parts = datatype.Get_contents()
    if not _has_large_counts(datatype, len(counts), large):
        combiner = datatype.combiner
        split = len(counts) - _addresses_among(len(counts), combiner)
        at = {constants.COMBINER_SUBARRAY: 1, constants.COMBINER_DARRAY: 3}.get(combiner, 0)
        integers[at:at], addresses, counts = counts[:split], counts[split:], []
    for part, origin in zip(parts, _origins.get(datatype._state, (False, []))[1], strict=False):
        if origin:
            _origins[part._state] = origin
    lists: list[list[Any]] = [integers, addresses, *[counts] * large, parts]
    if any(len(each) > most for each, most in zip(lists, room, strict=True)):
        raise error(constants.ERR_ARG, "an array is shorter than MPI_Type_get_envelope says")
    return lists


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
