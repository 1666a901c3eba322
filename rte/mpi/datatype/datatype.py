"""Datatypes."""

from __future__ import annotations

from rte.mpi.base import constants
from rte.mpi.base.constants import ERR_TYPE, UNDEFINED
from rte.mpi.base.errors import error
from rte.mpi.binding.buffers import typecodes
from rte.mpi.binding.core.handle import constant
from rte.mpi.datatype import derived, packing, recipe
from rte.mpi.datatype.state import TypeState
from rte.mpi.runtime.attributes import HasAttributes, copy_attributes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Self

_VALUES_WITH_INDEX = ("SHORT", "INT", "LONG", "FLOAT", "DOUBLE", "LONG_DOUBLE")


class Datatype(derived.Constructors, packing.PackingMethods, HasAttributes):
    """The layout and kind of the items in a buffer."""

    @property
    def _type(self) -> TypeState:
        state: TypeState = self._live()
        return state

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self._constant_name():
            return super().__reduce__()
        return type(self)._rebuild, self.decode()

    # Constructors

    @classmethod
    def _rebuild(cls, base: Datatype, combiner: str, arguments: dict[str, Any]) -> Self:
        """The inverse of `decode`."""
        made: Self = getattr(cls(base), f"Create_{combiner.lower()}")(**arguments)
        return made.Commit()

    def Dup(self) -> Self:
        """Return a duplicate, with the attributes that ask to be copied."""
        duplicate = self._of(derived.build("DUP", self._type, {}))
        copy_attributes(self, duplicate)
        return duplicate

    def Create_dup(self) -> Self:
        """The same as Dup."""
        return self.Dup()

    def Resized(self, lb: int, extent: int) -> Self:
        """The same as Create_resized."""
        return self.Create_resized(lb, extent)

    def free(self) -> None:
        """Call Free, unless the handle is null or predefined."""
        if self and not self.is_predefined:
            self.Free()
        self._release()

    # Predefined types by their properties

    @classmethod
    def Create_f90_integer(cls, r: int) -> Self:
        """Return the integer type that holds `r` decimal digits."""
        from rte.mpi.datatype import fortran

        return cls._of(fortran.of_digits("F90_INTEGER", UNDEFINED, r))

    @classmethod
    def Create_f90_real(cls, p: int, r: int) -> Self:
        """Return the real type with `p` decimal digits, and exponents up to `r`."""
        from rte.mpi.datatype import fortran

        return cls._of(fortran.of_digits("F90_REAL", p, r))

    @classmethod
    def Create_f90_complex(cls, p: int, r: int) -> Self:
        """Return the complex type with `p` decimal digits, and exponents up to `r`."""
        from rte.mpi.datatype import fortran

        return cls._of(fortran.of_digits("F90_COMPLEX", p, r))

    @classmethod
    def Match_size(cls, typeclass: int, size: int) -> Self:
        """Return the type of a class, such as TYPECLASS_REAL, that has so many bytes."""
        from rte.mpi.datatype import fortran

        return cls._of(fortran.of_size(typeclass, size))

    @classmethod
    def Get_value_index(cls, value: Datatype, index: Datatype) -> Self:
        """Return the pair type for MINLOC and MAXLOC, or DATATYPE_NULL if there is none."""
        value_type, index_type = type_state_of(value), type_state_of(index)
        for name in _VALUES_WITH_INDEX:
            if value_type is constant(name)._state and index_type is constant("INT")._state:
                return cls(constant(f"{name}_INT"))
        return cls()

    @classmethod
    def fromcode(cls, code: str) -> Datatype:
        """Return the predefined type for a code such as "i" or "f8"."""
        if code not in typecodes.layouts:
            raise error(ERR_TYPE, f"no datatype matches code {code!r}", ValueError)
        return cls._of(typecodes.layouts[code])

    def tocode(self) -> str:
        """Return the code that NumPy knows it by."""
        code = _typecode(self)
        if code is None:
            raise error(ERR_TYPE, f"{self!r} is not a basic type, and has no code", ValueError)
        return code

    @property
    def typechar(self) -> str:
        """NumPy's letter for it: "V" unless it is a basic type."""
        return typecodes.letter(self._type.code or "V") if self else ""

    @property
    def typestr(self) -> str:
        """NumPy's kind and size for it, such as "f8"."""
        if code := _typecode(self):
            return typecodes.kind_and_size(code)
        return f"V{self.extent}" if self else ""

    # Size and bounds

    def Get_size(self) -> int:
        """Return the bytes of data in one item."""
        return self._type.size

    def Get_extent(self) -> tuple[int, int]:
        """Return the lower bound, and the distance from one item to the next."""
        return self._type.lb, self._type.extent

    def Get_true_extent(self) -> tuple[int, int]:
        """Return where an item's data starts, and how far it spreads."""
        return self._type.true_lb, self._type.true_extent

    size = property(Get_size, doc="The bytes of data in one item.")

    @property
    def extent(self) -> int:
        """The distance from one item to the next."""
        return self._type.extent

    @property
    def lb(self) -> int:
        """The lower bound."""
        return self._type.lb

    @property
    def ub(self) -> int:
        """The upper bound."""
        return sum(self.Get_extent())

    @property
    def true_extent(self) -> int:
        """How far an item's data spreads."""
        return self._type.true_extent

    @property
    def true_lb(self) -> int:
        """Where an item's data starts."""
        return self._type.true_lb

    @property
    def true_ub(self) -> int:
        """Where an item's data ends."""
        return sum(self.Get_true_extent())

    # How it was made

    def Get_envelope(self) -> tuple[int, int, int, int, int]:
        """Return the lengths of the four lists of Get_contents, and the combiner."""
        integers, counts, datatypes = recipe.contents(self._type.recipe)
        return len(integers), 0, len(counts), len(datatypes), self.combiner

    def Get_contents(self) -> tuple[list[int], list[int], list[int], list[Datatype]]:
        """Return its constructor's integers, addresses, large counts and datatypes."""
        if self.is_named:
            raise error(ERR_TYPE, f"{self.name} was not made by a constructor")
        integers, counts, datatypes = recipe.contents(self._type.recipe)
        return integers, [], counts, list(map(handed_out, datatypes))

    def decode(self) -> tuple[Datatype, str, dict[str, Any]]:
        """Return the type that it was made from, the combiner's name and the other arguments."""
        combiner, base, arguments = self._type.recipe
        if self.is_named:
            return self, combiner, {}
        if "datatypes" in arguments:
            arguments["datatypes"] = list(map(handed_out, arguments["datatypes"]))
        return handed_out(base) if base else Datatype(), combiner, arguments

    envelope = property(Get_envelope, doc="What Get_envelope returns.")
    contents = property(Get_contents, doc="What Get_contents returns.")

    @property
    def combiner(self) -> int:
        """The constructor that made it, such as COMBINER_VECTOR."""
        return int(getattr(constants, f"COMBINER_{self._type.recipe.combiner}"))

    @property
    def is_named(self) -> bool:
        """Whether it is one of MPI's constants."""
        return not self or self._type.recipe.combiner == "NAMED"

    @property
    def is_predefined(self) -> bool:
        """Whether it is named, or from a Create_f90 method."""
        return not self or self._type.is_predefined

    # Name

    def Get_name(self) -> str:
        """Return the name."""
        return self._type.name if self else "MPI_DATATYPE_NULL"

    def Set_name(self, name: str) -> None:
        """Set the name, which error messages use."""
        self._type.name = name

    name = property(Get_name, Set_name, doc="The name.")


def type_state_of(datatype: Datatype) -> TypeState:
    if not isinstance(datatype, Datatype):
        raise error(ERR_TYPE, f"{datatype!r} is not a datatype", TypeError)
    return datatype._type


def handed_out(state: TypeState) -> Datatype:
    """A handle that its taker may free without harm to the original."""
    datatype = Datatype._of(state)
    return datatype if datatype.is_predefined else Datatype._of(derived.twin(state))


def _typecode(datatype: Datatype) -> str | None:
    """Return the code that NumPy knows a basic type by, and None for any other."""
    return datatype._type.code if datatype else None


def _typealign(datatype: Datatype) -> int | None:
    """Return the alignment of a predefined type or its duplicate, and None for any other."""
    state = datatype._state
    while state and state.recipe.combiner == "DUP":
        state = state.recipe.base
    return state.alignment if state and Datatype._of(state).is_predefined else None
