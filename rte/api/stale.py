"""Keeps the caller's rank and size, which would be alike on all ranks, out of a function's call.

A global that is just ``COMM_WORLD.rank`` or its size gets each rank's own, as if the rank had run
that line. Any other copy is refused. MPI's int constants count too, as they differ between MPIs.
"""

from __future__ import annotations

import dis
import os
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from rte.api import sources
from rte.api.dataflow import Dataflow
from rte.api.origins import Copy, Defined, copies_in

# For a variable whose assignment cannot be read, as at a plain prompt.
_USUAL_NAME = re.compile(
    r"(my|mpi|comm|world)?_?(?:(?P<rank>rank)|size|n(um)?_?(procs|ranks))", re.I
)
_UNKNOWN: Any = object()


class Correction(NamedTuple):
    """It is pickled along with the call, and applied on each rank."""

    function: Any  # whose global it is; None if it can only be checked
    name: str
    what: str
    value: object

    def apply(self) -> None:
        if self.what in ("rank", "size"):
            own = int(os.environ[f"OMPI_COMM_WORLD_{self.what.upper()}"])
        else:
            own = getattr(import_module("mpi4py.MPI"), self.what)
        if self.function:
            self.function.__globals__[self.name] = own
        elif own != self.value:
            raise ValueError(
                f"{self.name} is MPI.{self.what} of the caller's MPI, {self.value}, but the ranks' "
                f"is {own}. Read MPI.{self.what} inside the function."
            )


def corrections(
    mpi: ModuleType, sent: Sequence[FunctionType | type], passes_all: bool
) -> list[Correction]:
    """`sent` are those that travel by value. Raise ValueError for a copy that cannot be mended.

    With `passes_all`, the function gets all that rte's caller gave after it, and not just ``args``.
    """
    try:
        return _Search(mpi).through(sent, passes_all)
    except RecursionError:
        raise ValueError(
            "the caller's source is nested too deeply to tell whether the function uses a copy of "
            "its rank or size. If it uses none, pass as_is=True."
        ) from None


class _Search:
    def __init__(self, mpi: ModuleType) -> None:
        self._mpi, self._flow = mpi, Dataflow()
        self._found: list[Correction] = []
        self._callers: dict[str, int] = {}
        if mpi.Is_initialized() and not mpi.Is_finalized():
            self._callers = {"rank": mpi.COMM_WORLD.rank, "size": mpi.COMM_WORLD.size}

    def through(self, sent: Sequence[FunctionType | type], passes_all: bool) -> list[Correction]:
        if threading.current_thread() is not threading.main_thread():
            self._flow.follow(_stack(sys._current_frames().get(threading.main_thread().ident or 0)))
        given = self._flow.follow(_stack(sys._getframe()))
        self._check("the function", given.get(0))
        for key, origin in given.items():
            if key == "args" or (passes_all and key):
                self._check(f"argument {key}" if passes_all else "args", origin)
        functions = [each for each in sent if isinstance(each, FunctionType)]
        uses = [(each, _globals_in(each.__code__)) for each in functions]
        renewed = {name for _, names in uses for name, is_set in names.items() if is_set}
        for function, names in uses:
            self._check_function(function, list(names), renewed)
        for kind in sent:
            if isinstance(kind, type) and (module := sys.modules.get(kind.__module__)):
                defined = self._flow.globals_of(module).names.get(kind.__name__)
                for name, origin in (
                    defined.own.names.items() if isinstance(defined, Defined) else ()
                ):
                    self._check(f"{kind.__name__}.{name}", origin, vars(kind).get(name))
        return self._found

    def _check_function(
        self, function: FunctionType, used: Sequence[str], renewed: set[str]
    ) -> None:
        """The call may set those that are `renewed`, so they are mended but never refused."""
        module = self._flow.module_of(function.__globals__)
        title, code = function.__name__, function.__code__
        traced = self._flow.globals_of(module).names
        for name in used:
            if (value := function.__globals__.get(name, _UNKNOWN)) is not _UNKNOWN:
                origin = traced[name] if name in traced else self._guess(module, name, value)
                if isinstance(origin, Copy) and self._is_mendable(origin, value):
                    self._found.append(Correction(function, name, origin.what, value))
                elif name not in renewed:
                    self._check(f"{title}'s global {name}", origin, value)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        defaults = dict(
            zip(
                code.co_varnames[: code.co_argcount][::-1],
                (function.__defaults__ or ())[::-1],
                strict=False,
            )
        ) | (function.__kwdefaults__ or {})
        for defined in self._flow.definitions(module, code):
            for name, value in defaults.items():
                self._check(f"{title}'s default for {name}", defined.own.names.get(name), value)
            for name, cell in cells.items():
                if (holder := defined.outer.find(name)) and holder.outer and _is_filled(cell):
                    self._check(
                        f"{title}'s variable {name}", holder.names[name], cell.cell_contents
                    )

    def _guess(self, module: ModuleType, name: str, value: object) -> Copy | None:
        if (match := _USUAL_NAME.fullmatch(name)) and type(value) is int:
            what = "rank" if match["rank"] else "size"
            if value == self._callers.get(what) and sources.uses_mpi(module):
                return Copy(what, "all that its name and value tell", is_exact=False)
        return None

    def _is_mendable(self, origin: Copy, value: object) -> bool:
        """Where the caller is one of several ranks, its own number may be what is meant."""
        if not (origin.is_exact and self._can_be(origin, value)):
            return False
        return origin.is_constant or self._callers.get("size") == 1

    def _can_be(self, copy: Copy, value: object) -> bool:
        """The value itself may show that an assignment was missed, or did not happen."""
        if value is _UNKNOWN or not copy.is_exact:
            return True
        own = getattr(self._mpi, copy.what) if copy.is_constant else self._callers.get(copy.what)
        return type(value) is int and own in (value, None)

    def _check(self, name: str, origin: object, value: object = _UNKNOWN) -> None:
        for path, copy in copies_in(origin):
            if not self._can_be(copy, _UNKNOWN if path else value):
                continue
            if copy.is_constant:
                own = getattr(self._mpi, copy.what)
                self._found.append(Correction(None, name + path, copy.what, own))
                continue
            raise ValueError(
                f"{name}{path.replace('[Ellipsis]', '')} comes from the caller's {copy.what}, by "
                f"{copy.place}, and would be the same on every rank. Compute it inside the "
                "function. If the caller's value is meant, pass as_is=True."
            )


def _is_filled(cell: Any) -> bool:
    with suppress(ValueError):
        return cell.cell_contents is not _UNKNOWN
    return False


def _stack(frame: FrameType | None) -> list[FrameType]:
    """From the outermost frame to the one that called rte."""
    frames: list[FrameType] = []
    while frame:
        if frames or not str(frame.f_globals.get("__name__")).startswith("rte.api."):
            frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def _globals_in(code: CodeType) -> dict[str, bool]:
    """The globals that a function uses, each with whether it sets it before it reads it."""
    names: dict[str, bool] = {}
    for instruction in _instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "STORE_GLOBAL"):
            names.setdefault(instruction.argval, instruction.opname == "STORE_GLOBAL")
    return names


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
