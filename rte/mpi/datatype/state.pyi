from typing import Any

from rte.mpi.binding.buffers.layout import Layout
from rte.mpi.datatype.recipe import Recipe

class TypeState(Layout):
    name: str
    element: str | None
    code: str | None
    recipe: Recipe
    members: list[tuple[int, TypeState]]
    alignment: int
    external_size: int
    @property
    def is_predefined(self) -> bool: ...
    @property
    def reducers(self) -> dict[object, Any]: ...
    @property
    def elements(self) -> int: ...
    def elements_in(self, size: int) -> int: ...
    def size_of_elements(self, elements: int) -> int: ...
