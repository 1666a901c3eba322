"""What a Datatype handle refers to."""

from collections.abc import Iterable

from rte.mpi.attributes import Attributed
from rte.mpi.constants import UNDEFINED
from rte.mpi.engine.collective import Reducer
from rte.mpi.engine.layout import Layout
from rte.mpi.hints import Any, NamedTuple

Runs = Iterable[tuple[int, int, int, Layout | int]]


class Recipe(NamedTuple):
    """How a datatype was made: by ``derived.build(combiner, base, **arguments)``."""

    combiner: str
    base: "TypeState | None"
    arguments: dict[str, Any]


class TypeState(Layout, Attributed):
    """A layout, and what its bytes mean.

    `members` is the type signature, as a tree: so many items of each type, in packed order. A
    basic type has none. `element` is the one kind of element that it is made of, if any, spelled
    as the engine's kernels spell it: "f8", or "f8_i4" for a value with an index.
    """

    recipe = Recipe("NAMED", None, {})
    code: str | None = None  # NumPy's, for a basic type and its duplicates
    resized = False  # whether its bounds were set, rather than follow from its data
    alignment: int
    elements: int  # basic ones in an item
    external_size: int  # of an item in external32
    element: str | None

    def __init__(
        self,
        runs: Runs,
        bounds: tuple[int, int] | None = None,
        *,
        element: str | None = None,
        members: Iterable[tuple[int, "TypeState"]] = (),
        name: str = "",
    ) -> None:
        super().__init__(runs, bounds)
        self.name = name
        self.reducers: dict[object, Reducer] = {}  # by predefined operation
        self.members = [(count, member) for count, member in members if count and member.size]
        self.element = element
        self.alignment, self.elements, self.external_size = 1, 0, 0
        for count, member in self.members:
            if element is None:
                is_uniform = not self.elements or self.element == member.element
                self.element = member.element if is_uniform else None
            self.alignment = max(self.alignment, member.alignment)
            self.elements += count * member.elements
            self.external_size += count * member.external_size
        if self.size and not self.members:
            self.elements, self.external_size = 1, self.size
            self.alignment = self.size // 2 if element and element[0] == "c" else self.size

    def elements_in(self, size: int) -> int:
        """How many basic elements so many packed bytes hold; UNDEFINED if they end within one."""
        if not self.size:
            return UNDEFINED if size else 0
        items, rest = divmod(size, self.size)
        elements = items * self.elements
        for count, member in self.members:
            if rest < count * member.size:
                within = member.elements_in(rest)
                return UNDEFINED if within == UNDEFINED else elements + within
            rest -= count * member.size
            elements += count * member.elements
        return UNDEFINED if rest else elements

    def size_of_elements(self, elements: int) -> int:
        """The inverse of `elements_in`."""
        items, rest = divmod(elements, max(self.elements, 1))
        size = items * self.size
        for count, member in self.members:
            if rest < count * member.elements:
                return size + member.size_of_elements(rest)
            rest -= count * member.elements
            size += count * member.size
        return size
