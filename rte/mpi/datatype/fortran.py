"""Fortran's datatypes by size, and by precision and range."""

from __future__ import annotations

from functools import cache

from rte.mpi.base.constants import (
    ERR_ARG,
    TYPECLASS_COMPLEX,
    TYPECLASS_INTEGER,
    TYPECLASS_LOGICAL,
    TYPECLASS_REAL,
    UNDEFINED,
)
from rte.mpi.base.errors import error
from rte.mpi.binding.core.handle import constant
from rte.mpi.datatype import derived
from rte.mpi.datatype.recipe import Recipe
from rte.mpi.datatype.state import TypeState

_CLASSES = {
    TYPECLASS_INTEGER: ("INTEGER", (1, 2, 4, 8)),
    TYPECLASS_REAL: ("REAL", (2, 4, 8)),
    TYPECLASS_COMPLEX: ("COMPLEX", (8, 16)),
    TYPECLASS_LOGICAL: ("LOGICAL", (1, 2, 4, 8)),
}

# The decimal digits of precision, and of range, that each type holds.
_DIGITS = {
    "F90_INTEGER": {
        "INTEGER1": (0, 2),
        "INTEGER2": (0, 4),
        "INTEGER4": (0, 9),
        "INTEGER8": (0, 18),
    },
    "F90_REAL": {"REAL4": (6, 37), "REAL8": (15, 307)},
    "F90_COMPLEX": {"COMPLEX8": (6, 37), "COMPLEX16": (15, 307)},
}


def of_size(typeclass: int, size: int) -> TypeState:
    if typeclass not in _CLASSES:
        raise error(ERR_ARG, f"{typeclass} is not a TYPECLASS constant")
    name, sizes = _CLASSES[typeclass]
    if size not in sizes:
        raise error(ERR_ARG, f"no {name} has {size} bytes; the sizes are {sizes}")
    state: TypeState = constant(f"{name}{size}")._state
    return state


@cache
def of_digits(combiner: str, p: int, r: int) -> TypeState:
    """The smallest type with that precision and range, either of which may be UNDEFINED."""
    if p == r == UNDEFINED:
        raise error(ERR_ARG, "give a precision or a range")
    for name, (precision, reach) in _DIGITS[combiner].items():
        if p <= precision and r <= reach:
            state = derived.twin(constant(name)._state)
            arguments = {"r": r} if combiner == "F90_INTEGER" else {"p": p, "r": r}
            state.recipe = Recipe(combiner, None, arguments)
            return state
    raise error(ERR_ARG, f"no type has that many digits; the largest is {name}")
