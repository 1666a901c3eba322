"""The predefined datatypes, with the sizes that they have on 64-bit Linux."""

from typing import Final

from rte.mpi import typecodes as _typecodes
from rte.mpi.datatype import Datatype
from rte.mpi.engine.handle import predefine as _predefine
from rte.mpi.typestate import TypeState as _TypeState


def _define(name: str, state: _TypeState) -> Datatype:
    state.name, state.committed = f"MPI_{name}", True
    return _predefine(name, Datatype._of(state))


def _basic(name: str, element: str, codes: str = "") -> Datatype:
    state = _TypeState([(0, 1, 0, int(element[1:]))], element=element)
    _typecodes.layouts.update(dict.fromkeys(codes.split(), state))
    return _define(name, state)


def _with_index(name: str, value: Datatype) -> Datatype:
    """A C struct of the value and an int."""
    slot = max(value.size, 4)
    runs = [(0, 1, 0, value._type), (slot, 1, 0, INT._type)]
    return _define(name, _TypeState(runs, (0, 2 * slot), element=f"{value._type.element}_i4"))


DATATYPE_NULL: Final = _predefine("DATATYPE_NULL", Datatype())

BYTE: Final = _basic("BYTE", "u1")
PACKED: Final = _basic("PACKED", "u1")
AINT: Final = _basic("AINT", "i8", "p")
OFFSET: Final = _basic("OFFSET", "i8")
COUNT: Final = _basic("COUNT", "i8", "n")
CHAR: Final = _basic("CHAR", "i1", "c a S S1 s 1s")
WCHAR: Final = _basic("WCHAR", "i4", "U U1 w 1w")
SIGNED_CHAR: Final = _basic("SIGNED_CHAR", "i1", "b")
SHORT: Final = _basic("SHORT", "i2", "h")
INT: Final = _basic("INT", "i4", "i")
LONG: Final = _basic("LONG", "i8", "l")
LONG_LONG: Final = _basic("LONG_LONG", "i8", "q")
UNSIGNED_CHAR: Final = _basic("UNSIGNED_CHAR", "u1", "B")
UNSIGNED_SHORT: Final = _basic("UNSIGNED_SHORT", "u2", "H")
UNSIGNED: Final = _basic("UNSIGNED", "u4", "I")
UNSIGNED_LONG: Final = _basic("UNSIGNED_LONG", "u8", "L N P")
UNSIGNED_LONG_LONG: Final = _basic("UNSIGNED_LONG_LONG", "u8", "Q")
FLOAT: Final = _basic("FLOAT", "f4", "f f4")
DOUBLE: Final = _basic("DOUBLE", "f8", "d f8")
LONG_DOUBLE: Final = _basic("LONG_DOUBLE", "f16", "g f16")
C_BOOL: Final = _basic("C_BOOL", "b1", "? b1")
INT8_T: Final = _basic("INT8_T", "i1", "i1")
INT16_T: Final = _basic("INT16_T", "i2", "i2")
INT32_T: Final = _basic("INT32_T", "i4", "i4")
INT64_T: Final = _basic("INT64_T", "i8", "i8 M M8 m m8")
UINT8_T: Final = _basic("UINT8_T", "u1", "u1")
UINT16_T: Final = _basic("UINT16_T", "u2", "u2 u 1u")
UINT32_T: Final = _basic("UINT32_T", "u4", "u4")
UINT64_T: Final = _basic("UINT64_T", "u8", "u8")
FLOAT16_T: Final = _basic("FLOAT16_T", "f2", "e f2")
C_FLOAT_COMPLEX: Final = _basic("C_FLOAT_COMPLEX", "c8", "F Zf c8")
C_DOUBLE_COMPLEX: Final = _basic("C_DOUBLE_COMPLEX", "c16", "D Zd c16")
C_LONG_DOUBLE_COMPLEX: Final = _basic("C_LONG_DOUBLE_COMPLEX", "c32", "G Zg c32")
CXX_BOOL: Final = _basic("CXX_BOOL", "b1")
CXX_FLOAT_COMPLEX: Final = _basic("CXX_FLOAT_COMPLEX", "c8")
CXX_DOUBLE_COMPLEX: Final = _basic("CXX_DOUBLE_COMPLEX", "c16")
CXX_LONG_DOUBLE_COMPLEX: Final = _basic("CXX_LONG_DOUBLE_COMPLEX", "c32")
CHARACTER: Final = _basic("CHARACTER", "i1")
LOGICAL: Final = _basic("LOGICAL", "i4")
INTEGER: Final = _basic("INTEGER", "i4")
REAL: Final = _basic("REAL", "f4")
DOUBLE_PRECISION: Final = _basic("DOUBLE_PRECISION", "f8")
COMPLEX: Final = _basic("COMPLEX", "c8")
DOUBLE_COMPLEX: Final = _basic("DOUBLE_COMPLEX", "c16")
LOGICAL1: Final = _basic("LOGICAL1", "i1")
LOGICAL2: Final = _basic("LOGICAL2", "i2")
LOGICAL4: Final = _basic("LOGICAL4", "i4")
LOGICAL8: Final = _basic("LOGICAL8", "i8")
INTEGER1: Final = _basic("INTEGER1", "i1")
INTEGER2: Final = _basic("INTEGER2", "i2")
INTEGER4: Final = _basic("INTEGER4", "i4")
INTEGER8: Final = _basic("INTEGER8", "i8")
REAL2: Final = _basic("REAL2", "f2")
REAL4: Final = _basic("REAL4", "f4")
REAL8: Final = _basic("REAL8", "f8")
COMPLEX8: Final = _basic("COMPLEX8", "c8")
COMPLEX16: Final = _basic("COMPLEX16", "c16")

SHORT_INT: Final = _with_index("SHORT_INT", SHORT)
INT_INT: Final = _with_index("INT_INT", INT)
LONG_INT: Final = _with_index("LONG_INT", LONG)
FLOAT_INT: Final = _with_index("FLOAT_INT", FLOAT)
DOUBLE_INT: Final = _with_index("DOUBLE_INT", DOUBLE)
LONG_DOUBLE_INT: Final = _with_index("LONG_DOUBLE_INT", LONG_DOUBLE)

# Other names for the same.
TWOINT: Final = INT_INT
C_COMPLEX: Final = C_FLOAT_COMPLEX
FLOAT32_T: Final = FLOAT
FLOAT64_T: Final = DOUBLE
UNSIGNED_INT: Final = UNSIGNED
SIGNED_SHORT: Final = SHORT
SIGNED_INT: Final = INT
SIGNED_LONG: Final = LONG
SIGNED_LONG_LONG: Final = LONG_LONG
BOOL: Final = C_BOOL
SINT8_T: Final = INT8_T
SINT16_T: Final = INT16_T
SINT32_T: Final = INT32_T
SINT64_T: Final = INT64_T
F_BOOL: Final = LOGICAL
F_INT: Final = INTEGER
F_FLOAT: Final = REAL
F_DOUBLE: Final = DOUBLE_PRECISION
F_COMPLEX: Final = COMPLEX
F_FLOAT_COMPLEX: Final = COMPLEX
F_DOUBLE_COMPLEX: Final = DOUBLE_COMPLEX

# Optional in the standard, and absent here.
BFLOAT16_T: Final = DATATYPE_NULL
LOGICAL16: Final = DATATYPE_NULL
INTEGER16: Final = DATATYPE_NULL
REAL16: Final = DATATYPE_NULL
COMPLEX4: Final = DATATYPE_NULL
COMPLEX32: Final = DATATYPE_NULL
