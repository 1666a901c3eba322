"""What a Datatype handle refers to."""

from collections.abc import Iterable

from rte.mpi.constants import UNDEFINED
from rte.mpi.engine.collective import Reducer
from rte.mpi.engine.layout import Layout


class TypeState(Layout):
    """`element` is the one kind of basic element that it is made of, if any.

    It is spelled as the engine's kernels spell it: "f8", or "f8_i4" for a value with an index.
    """

    def __init__(
        self,
        runs: Iterable[tuple[int, int, int, Layout | int]],
        bounds: tuple[int, int] | None = None,
        *,
        element: str | None,
        name: str = "",
    ) -> None:
        super().__init__(runs, bounds)
        self.element = element
        self.name = name
        self.reducers: dict[object, Reducer] = {}  # by predefined operation

    def elements_in(self, size: int) -> int:
        count, rest = divmod(size, self.size)
        return UNDEFINED if rest else count

    def size_of_elements(self, count: int) -> int:
        return count * self.size
