"""Turns away compiled code, which would take our objects for handles of an MPI library in C."""

from typing import NoReturn

REMEDY = "Run with `mpirun --mpi system` to use the MPI that it was built with."
REFUSAL = f"a compiled extension wants mpi4py's C API, which rte's runtime does not have. {REMEDY}"


class NotForCython(type):
    """The metaclass of Datatype.

    An extension that cimports ``mpi4py.MPI`` starts by asking for the size of each class, that one
    first. If the sizes happened to fit, it would go on to read garbage, and crash.
    """

    @property  # type: ignore[misc]
    def __basicsize__(cls) -> NoReturn:  # type: ignore[override]
        raise ImportError(REFUSAL)
