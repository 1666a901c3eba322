"""Constants that several chapters of the standard share."""

from rte.mpi.hints import Final, final

__all__ = [
    "ANY_SOURCE", "ANY_TAG", "BOTTOM", "CONGRUENT", "IDENT", "IN_PLACE", "PROC_NULL", "ROOT",
    "SIMILAR", "UNDEFINED", "UNEQUAL", "BottomType", "InPlaceType",
]  # fmt: skip

ANY_SOURCE: Final = -1  # these three are repeated in engine/core.pxd
ANY_TAG: Final = -1
PROC_NULL: Final = -2
ROOT: Final = -4
UNDEFINED: Final = -32766

IDENT: Final = 0
CONGRUENT: Final = 1
SIMILAR: Final = 2
UNEQUAL: Final = 3


class _Marker:
    """Stands where a buffer would."""

    _name: str
    _value: int

    def __int__(self) -> int:
        return self._value

    def __bool__(self) -> bool:
        return bool(self._value)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) or (type(other) is int and other == self._value)

    def __hash__(self) -> int:
        return hash(self._value)

    def __repr__(self) -> str:
        return self._name

    def __reduce__(self) -> str:
        return self._name


@final
class BottomType(_Marker):
    """The type of BOTTOM: the start of memory, for datatypes that hold addresses."""

    _name, _value = "BOTTOM", 0

    def __index__(self) -> int:
        return 0


@final
class InPlaceType(_Marker):
    """The type of IN_PLACE: a collective's input is in its output buffer."""

    _name, _value = "IN_PLACE", 1


BOTTOM: Final = BottomType()
IN_PLACE: Final = InPlaceType()
