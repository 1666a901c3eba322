"""Reduction operations."""

from __future__ import annotations

import operator
from collections.abc import Callable

from rte.mpi.base.constants import ERR_COUNT, ERR_OP, ERR_TYPE
from rte.mpi.base.errors import error
from rte.mpi.base.parameters import checks_arguments
from rte.mpi.binding.buffers.memory import buffer
from rte.mpi.binding.buffers.region import Region, expose, parse
from rte.mpi.binding.core.handle import Handle, predefine
from rte.mpi.binding.requests.collective import Reducer
from rte.mpi.datatype.datatype import Datatype
from rte.mpi.datatype.memory import bounds, packed
from rte.mpi.datatype.state import TypeState

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Final, Self


class OpState:
    """`name` is empty for a user's operation."""

    def __init__(self, function: Callable[..., Any], commutes: bool, name: str = "") -> None:
        self.function, self.commutes, self.name = function, commutes, name

    def reducer(self, layout: TypeState) -> Reducer:
        if not self.name:
            return _UserReducer(self.function, layout)
        found = Reducer.compiled(self.name, layout.element or "")
        if found is None:
            is_opaque = layout.element == "x1"
            what = "bytes of an unknown type" if is_opaque else layout.name or "this datatype"
            raise error(ERR_OP, f"{self.name} is not defined on {what}")
        layout.reducers[self] = found
        return found


class _UserReducer(Reducer):
    def __init__(self, function: Callable[..., Any], layout: TypeState) -> None:
        self._function, self._layout = function, layout

    def reduce(self, target: memoryview, left: memoryview, right: memoryview) -> None:
        if not target:
            return
        layout = self._layout
        if layout.contiguous and layout.true_lb == 0:
            first, second = buffer(left), buffer(target)
            if first.address == second.address:
                first = buffer(bytearray(left))
            if second.address != buffer(right).address:
                second[:] = right
            self._function(first, second, Datatype._of(layout))
        else:
            (first, _), (second, result) = self._spread(left), self._spread(right)
            self._function(first, second, Datatype._of(layout))
            result.copy_to(parse(target, True))

    def _spread(self, items: memoryview) -> tuple[buffer, Region]:
        """A copy that is laid out as the datatype says."""
        layout = self._layout
        count = len(items) // layout.size
        last = (count - 1) * layout.extent
        before = max(-layout.true_lb - min(last, 0), 0)
        after = max(layout.true_lb + layout.true_extent + max(last, 0), count * layout.extent)
        memory = buffer.allocate(before + max(after, 0), clear=True)
        region = expose(memory, layout, True).select(layout, before, count)
        parse(items).copy_to(region)
        return memory[before:], region


class Op(Handle):
    """How a reduction combines values. Calling it combines two Python objects."""

    _kind = "OP"

    def __call__(self, x: Any, y: Any, /) -> Any:
        if self._state is None:
            raise error(ERR_OP, "it is OP_NULL", ValueError)
        state: OpState = self._state
        return state.function(x, y) if state.name else state.function(x, y, None)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self._constant_name():
            return super().__reduce__()
        return type(self).Create, (self._state.function, self._state.commutes)

    @classmethod
    def Create(cls, function: Callable[[Any, Any, Any], Any], commute: bool = False) -> Self:
        """Make an operation of ``function(left, right, datatype)``.

        For buffers it stores its result in ``right``. For objects the datatype is None, and it
        returns its result.
        """
        return cls._of(OpState(function, bool(commute)))

    def Free(self) -> None:
        """Give up the operation."""
        if self._live().name:
            raise error(ERR_OP, "a predefined operation cannot be freed")
        self._destroy()

    def Is_commutative(self) -> bool:
        """Tell whether the order of the operands is free."""
        return bool(self._live().commutes)

    is_commutative = property(Is_commutative, doc="Whether the order of the operands is free.")

    @property
    def is_predefined(self) -> bool:
        """Whether it is one of MPI's own."""
        return self._constant_name() is not None

    def Reduce_local(self, inbuf: Any, inoutbuf: Any) -> None:
        """Store ``inbuf op inoutbuf`` in ``inoutbuf``."""
        left, right = parse(inbuf), parse(inoutbuf, True)
        check_alike(left, right)
        reducer = reducer_for(self, right)
        layout: Any = right.layout
        (start, end), (other_start, other_end) = bounds(left), bounds(right)
        if start != other_start and start < other_end and other_start < end:
            left = parse([bytearray(packed(left)), "B"])
        if right.on_device and self._state.name and layout.contiguous and left.layout.contiguous:
            left.reduce_into(right, self._state.name, layout.element or "")
            return
        result = packed(right)
        reducer.reduce(result, packed(left), result)
        if right.on_device or not layout.contiguous:
            parse(result).copy_to(right)


def reducer_for(op: Op, region: Region) -> Reducer:
    if not isinstance(op, Op):
        raise error(ERR_OP, f"{op!r} is not an MPI.Op", TypeError)
    layout: Any = region.layout
    reducer: Reducer = layout.reducers.get(op._state) or op._live().reducer(layout)
    return reducer


def check_alike(source: Region, target: Region) -> None:
    """Raise unless a reduction can turn the one into the other."""
    check_same_type(source, target)
    if source.count != target.count:
        detail = f"the input has {source.count} items, and the output {target.count}"
        raise error(ERR_COUNT, detail, ValueError)


def check_same_type(source: Region, target: Region) -> None:
    first: Any = source.layout
    second: Any = target.layout
    if first.size != second.size or (first.element != second.element and checks_arguments()):
        detail = f"the input is {first.name or 'derived'}, the output {second.name or 'derived'}"
        raise error(ERR_TYPE, detail, ValueError)


def _max_with_location(x: Any, y: Any) -> Any:
    (u, i), (v, j) = x, y
    return (u, i) if u > v else (v, j) if v > u or j < i else (u, i)


def _min_with_location(x: Any, y: Any) -> Any:
    (u, i), (v, j) = x, y
    return (u, i) if u < v else (v, j) if v < u or j < i else (u, i)


def _define(name: str, on_objects: Callable[[Any, Any], Any], commutes: bool = True) -> Op:
    return predefine(name, Op._of(OpState(on_objects, commutes, name)))


OP_NULL: Final = predefine("OP_NULL", Op())
MAX: Final = _define("MAX", max)
MIN: Final = _define("MIN", min)
SUM: Final = _define("SUM", operator.add)
PROD: Final = _define("PROD", operator.mul)
LAND: Final = _define("LAND", lambda x, y: bool(x) and bool(y))
LOR: Final = _define("LOR", lambda x, y: bool(x) or bool(y))
LXOR: Final = _define("LXOR", lambda x, y: bool(x) != bool(y))
BAND: Final = _define("BAND", operator.and_)
BOR: Final = _define("BOR", operator.or_)
BXOR: Final = _define("BXOR", operator.xor)
MAXLOC: Final = _define("MAXLOC", _max_with_location)
MINLOC: Final = _define("MINLOC", _min_with_location)
REPLACE: Final = _define("REPLACE", lambda x, y: y, commutes=False)
NO_OP: Final = _define("NO_OP", lambda x, y: x, commutes=False)
