"""Where C's windows differ from mpi4py's."""

from __future__ import annotations

from rte.mpi.abi.calls.arguments import data
from rte.mpi.datatype.datatype import Datatype
from rte.mpi.datatype.op import NO_OP, Op
from rte.mpi.runtime.errhandler import ERRORS_ARE_FATAL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rte.mpi.rma.win import Win


def made(window: Win) -> Win:
    window._state.errhandler = ERRORS_ARE_FATAL._state
    return window


def allocated(window: Win) -> tuple[int, Win]:
    return window._state.memory.address, made(window)


def shared_part(window: Win, rank: int) -> tuple[int, int, int]:
    part, unit = window.Shared_query(rank)
    return len(part), unit, part.address if len(part) else 0


def operand(address: int, count: int, datatype: Datatype, op: Op) -> Any:
    return None if op == NO_OP else data(address, count, datatype)
