"""Datatypes."""

from rte.mpi.engine.handle import Handle
from rte.mpi.typestate import TypeState


class Datatype(Handle):
    """The layout and kind of the items in a buffer."""

    _kind = "DATATYPE"

    @property
    def _type(self) -> TypeState:
        state: TypeState = self._live()
        return state

    def Get_size(self) -> int:
        """Return the bytes of data in one item."""
        return self._type.size

    def Get_extent(self) -> tuple[int, int]:
        """Return the lower bound, and the distance from one item to the next."""
        return self._type.lb, self._type.extent

    def Get_name(self) -> str:
        """Return the name."""
        return self._type.name

    size = property(Get_size, doc="The bytes of data in one item.")
    name = property(Get_name, doc="The name.")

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
        return self._type.lb + self._type.extent
