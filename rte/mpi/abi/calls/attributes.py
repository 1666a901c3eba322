"""The attributes that Python keeps, as C reads them. ../src/attributes.c has C's own."""

from rte.mpi.abi.pointers import Cell
from rte.mpi.base import constants
from rte.mpi.base.errors import error
from rte.mpi.runtime.attributes import HasAttributes

_HOST = 0x64400003  # deprecated: no rank is the host
_FIRST_PREDEFINED = constants.TAG_UB
# C gets the address of a predefined attribute's value, and may keep it.
_cells: dict[tuple[int, int], Cell] = {}


def get(handle: HasAttributes, keyval: int, as_integer: bool = False) -> tuple[int | None, bool]:
    is_predefined = keyval >= _FIRST_PREDEFINED
    if is_predefined and keyval % 2 == 0:  # Fortran's number for it
        keyval, as_integer = keyval - 1, True
    value = constants.PROC_NULL if keyval == _HOST else handle.Get_attr(keyval)
    if value is None:
        return None, False
    if not isinstance(value, int):
        raise error(constants.ERR_KEYVAL, f"the attribute is a {type(value).__name__} of Python's")
    if is_predefined and not as_integer and keyval != constants.WIN_BASE:
        width = 8 if keyval == constants.WIN_SIZE else 4
        value = int(_cells.setdefault((value, width), Cell(value, width)))
    return value, True
