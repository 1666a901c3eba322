"""The predefined objects that MPICH's header has, and mpi4py has not."""

from rte.mpi.binding.core.handle import predefine
from rte.mpi.datatype import predefined
from rte.mpi.datatype.datatype import Datatype
from rte.mpi.datatype.state import TypeState
from rte.mpi.runtime.errhandler import ERRORS_RETURN, Errhandler


def _pair(name: str, half: Datatype) -> Datatype:
    """Fortran's value with an index, which is of the same type."""
    own = half._state
    state = TypeState([(0, 2, own.size, own)])
    state.members, state.element = [(2, own)], f"{own.element}_{own.element}"
    return predefined._define(name, state)


def _unreduced(name: str, size: int) -> Datatype:
    """It can be moved, and no predefined operation is defined on it."""
    return predefined._basic(name, f"x{size}", f"V{size}")


# They only mark a bound in MPI_Type_struct.
LB, UB = predefined._define("LB", TypeState([])), predefined._define("UB", TypeState([]))
INTEGER16, REAL16 = _unreduced("INTEGER16", 16), _unreduced("REAL16", 16)
COMPLEX32 = _unreduced("COMPLEX32", 32)

DATATYPES = (
    LB,
    UB,
    INTEGER16,
    REAL16,
    COMPLEX32,
    _pair("2INTEGER", predefined.INTEGER),
    _pair("2REAL", predefined.REAL),
    _pair("2DOUBLE_PRECISION", predefined.DOUBLE_PRECISION),
    _unreduced("LOGICAL16", 16),
    _unreduced("COMPLEX4", 4),
)

# MPICH's C++ library throws once a call has returned its error.
_returning = ERRORS_RETURN._state
predefine("ERRORS_THROW_EXCEPTIONS", Errhandler._of(type(_returning)(_returning.function)))
