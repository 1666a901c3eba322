"""The standard's portable form of data: big-endian, IEEE, with fixed sizes and no padding.

Each basic type of a datatype is gathered by a layout of its own and converted in bulk.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from functools import cache

from rte.mpi.base.constants import ERR_CONVERSION
from rte.mpi.base.errors import error
from rte.mpi.binding.buffers.layout import Layout
from rte.mpi.binding.buffers.region import Region, parse
from rte.mpi.datatype import derived
from rte.mpi.datatype.memory import packed
from rte.mpi.datatype.state import TypeState

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    _Order = Literal["little", "big"]

_SIGN_FILL = bytes(128) + b"\xff" * 128  # by the most significant byte
_X87 = os.uname().machine == "x86_64"  # elsewhere, a long double is IEEE's quadruple precision


def encode(items: Region) -> bytearray:
    state = _state_of(items)
    if state.size and not state.members:
        return _to_portable(bytearray(packed(items)), state)
    native, portable = packed(items), bytearray(items.count * state.external_size)
    for basic in _basic_types(state):
        values = _gather(native, items.count, _places(state, basic, "size"))
        places = parse([portable, items.count, _places(state, basic, "external_size")], True)
        parse(_to_portable(values, basic)).copy_to(places)
    return portable


def decode(source: Region, items: Region) -> int:
    """Fill as many of the items as the source has data for, and return their packed size."""
    state = _state_of(items)
    portable = packed(source)
    count = min(items.count, len(portable) // max(state.external_size, 1))
    if state.size and not state.members:
        values = _to_native(bytearray(portable[: count * state.external_size]), state)
        parse(values).copy_to(items)
        return len(values)
    native = bytearray(count * state.size)
    for basic in _basic_types(state):
        values = _gather(portable, count, _places(state, basic, "external_size"))
        places = parse([native, count, _places(state, basic, "size")], True)
        parse(_to_native(values, basic)).copy_to(places)
    parse(native).copy_to(items)
    return len(native)


def in_file(state: TypeState) -> TypeState:
    """The datatype as it lies in an external32 file: made anew, of types with portable sizes."""
    combiner, base, arguments = state.recipe
    if "datatypes" in arguments:
        arguments = {**arguments, "datatypes": list(map(in_file, arguments["datatypes"]))}
    elif base is None:
        plain = TypeState([(0, 1, 0, state.external_size)])
        plain.alignment = 1
        return plain
    return derived.build(combiner, base and in_file(base), arguments)


def _state_of(items: Region) -> TypeState:
    assert isinstance(items.layout, TypeState)
    return items.layout


def _gather(items: memoryview, count: int, places: Layout) -> bytearray:
    values = bytearray(count * places.size)
    parse([items, count, places]).copy_to(parse(values, True))
    return values


def _basic_types(state: TypeState) -> set[TypeState]:
    if not state.members:
        return {state} if state.size else set()
    return set().union(*map(_basic_types, {member for _, member in state.members}))


def _places(state: TypeState, basic: TypeState, measure: str) -> Layout:
    """Where that basic type lies in a packed item, whose parts have the sizes named `measure`."""

    def runs(whole: TypeState) -> Iterator[tuple[int, int, int, Layout | int]]:
        if whole is basic:
            yield 0, 1, 0, getattr(basic, measure)
        offset = 0
        for count, member in whole.members:
            yield offset, count, getattr(member, measure), layout(member)
            offset += count * getattr(member, measure)

    @cache
    def layout(whole: TypeState) -> Layout:
        return Layout(runs(whole), (0, getattr(whole, measure)))

    return layout(state)


def _to_portable(values: bytearray, basic: TypeState) -> bytearray:
    width = basic.alignment  # of a number: a complex value has two
    if width == 16 and _X87:
        return _each(values, "little", _quadruple_of_x87, "big")
    portable = _swapped(values, width)
    if basic.external_size == basic.size:
        return portable
    narrow = bytearray(len(values) // width * basic.external_size)
    for byte in range(basic.external_size):
        narrow[byte :: basic.external_size] = portable[width - basic.external_size + byte :: width]
    if _to_native(narrow, basic) != values:
        detail = f"a value does not fit the {basic.external_size} bytes of {basic.name}"
        raise error(ERR_CONVERSION, f"{detail} in external32; INT64_T and UINT64_T have 8")
    return narrow


def _to_native(values: bytearray, basic: TypeState) -> bytearray:
    width, narrow = basic.alignment, basic.external_size
    if width == 16 and _X87:
        return _each(values, "big", _x87_of_quadruple, "little")
    if narrow < basic.size:
        wide = bytearray(len(values) // narrow * width)
        if basic.code == "l":
            for byte in range(width - narrow):
                wide[byte::width] = values[::narrow].translate(_SIGN_FILL)
        for byte in range(narrow):
            wide[width - narrow + byte :: width] = values[byte::narrow]
        values = wide
    return _swapped(values, width)


def _swapped(values: bytearray, width: int) -> bytearray:
    """Between this machine's byte order and big-endian."""
    if sys.byteorder == "big" or width == 1:
        return values
    swapped = bytearray(len(values))
    for byte in range(width):
        swapped[byte::width] = values[width - 1 - byte :: width]
    return swapped


def _each(
    values: bytearray, old_order: _Order, convert: Callable[[int], int], new_order: _Order
) -> bytearray:
    numbers = (int.from_bytes(values[at : at + 16], old_order) for at in range(0, len(values), 16))
    return bytearray().join(convert(number).to_bytes(16, new_order) for number in numbers)


# Both formats start with the same 16 bits of sign and exponent. x87 goes on with the leading
# digit, which IEEE leaves out, and 63 bits of fraction, where IEEE has 112.


def _quadruple_of_x87(bits: int) -> int:
    head, fraction = bits >> 64 & 0xFFFF, bits & (1 << 63) - 1
    return head << 112 | fraction << 49


def _x87_of_quadruple(bits: int) -> int:
    head, fraction = bits >> 112, bits >> 49 & (1 << 63) - 1
    return head << 64 | bool(head & 0x7FFF) << 63 | fraction
