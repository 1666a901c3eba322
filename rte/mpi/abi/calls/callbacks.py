"""A C program's reduction operations and error handlers, as Python's callables.

MPICH's Fortran and C++ libraries give closures: a function with state of its own. Up to MPICH 4.2,
the C++ library gives a proxy that calls the function instead.
"""

from __future__ import annotations

from rte.mpi.abi.calls import handles
from rte.mpi.abi.pointers import Cell, invoke
from rte.mpi.binding.buffers.memory import buffer
from rte.mpi.binding.core.handle import Handle
from rte.mpi.binding.requests.collective import Reducer
from rte.mpi.datatype import op
from rte.mpi.datatype.state import TypeState

_MOST_ITEMS = 2**31 - 1  # for a function whose count is an int
_PROXY_KINDS = ["COMM", "FILE", "WIN"]


class _Function:
    _proxy = 0

    def __init__(self, function: int) -> None:
        if not function:
            raise ValueError("the function is NULL")
        self._function = function

    def call_through(self, proxy: int) -> None:
        self._proxy = proxy


class _Closure(_Function):
    def __init__(self, function: int, destructor: int, state: int) -> None:
        self._destructor, self._state = destructor, state
        super().__init__(function)

    def __del__(self, invoke=invoke) -> None:  # type: ignore[no-untyped-def]
        if self._destructor:
            invoke(self._destructor, self._state)


# Error handlers


class ErrorFunction(_Function):
    latest: ErrorFunction  # a proxy is given right after its handler has been made

    def __init__(self, function: int) -> None:
        super().__init__(function)
        ErrorFunction.latest = self

    def __call__(self, subject: Handle, code: int) -> None:
        pointers = Cell(subject.toint(), handles.width_of(subject)), Cell(code)
        if self._proxy:
            invoke(self._proxy, _PROXY_KINDS.index(subject._kind), *pointers, self._function)
        else:
            invoke(self._function, *pointers)


class ErrorClosure(_Closure):
    def __call__(self, subject: Handle, code: int) -> None:
        invoke(self._function, subject.toint(), code, self._state)


# Reductions


class UserFunction(_Function):
    def __init__(self, function: int, count_width: int) -> None:
        super().__init__(function)
        self._count_width = count_width

    def __call__(self, left: int, right: int, count: int, datatype: int) -> None:
        if self._proxy:
            invoke(self._proxy, left, right, count, datatype, self._function)
        else:
            invoke(self._function, left, right, Cell(count, self._count_width), Cell(datatype))

    def as_c_calls_it(self) -> tuple[int, int | None]:
        return (self._proxy, self._function) if self._proxy else (self._function, None)


class UserClosure(_Closure):
    def __call__(self, left: int, right: int, count: int, datatype: int) -> None:
        invoke(self._function, left, right, count, datatype, self._state)

    def as_c_calls_it(self) -> tuple[int, int | None]:
        return self._function, self._state


class _OpOfC(op.OpState):
    def reducer(self, layout: TypeState) -> Reducer:
        return _ReducerOfC(self, layout)


class _ReducerOfC(Reducer):
    """C's function is told a count, which the length of a buffer with gaps does not give."""

    def __init__(self, state: op.OpState, layout: TypeState) -> None:
        self._function, self._layout = state.function, layout

    def reduce(self, target: memoryview, left: memoryview, right: memoryview) -> None:
        def combine(first: buffer, second: buffer, datatype: Handle) -> None:
            count, number = len(target) // layout.size, datatype.toint()
            for done in range(0, count, _MOST_ITEMS):
                at, items = done * layout.extent, min(count - done, _MOST_ITEMS)
                self._function(first.address + at, second.address + at, items, number)

        layout = self._layout
        op._UserReducer(combine, layout).reduce(target, left, right)


def operation(function: UserFunction | UserClosure, commutes: int) -> op.Op:
    return op.Op._of(_OpOfC(function, bool(commutes)))
