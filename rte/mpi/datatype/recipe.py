"""How a datatype was made."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Iterable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Of each combiner's constructor, in order.
ARGUMENTS = {
    "DUP": (),
    "CONTIGUOUS": ("count",),
    "VECTOR": ("count", "blocklength", "stride"),
    "HVECTOR": ("count", "blocklength", "stride"),
    "INDEXED": ("blocklengths", "displacements"),
    "HINDEXED": ("blocklengths", "displacements"),
    "INDEXED_BLOCK": ("blocklength", "displacements"),
    "HINDEXED_BLOCK": ("blocklength", "displacements"),
    "STRUCT": ("blocklengths", "displacements", "datatypes"),
    "SUBARRAY": ("sizes", "subsizes", "starts", "order"),
    "DARRAY": ("size", "rank", "gsizes", "distribs", "dargs", "psizes", "order"),
    "RESIZED": ("lb", "extent"),
    "F90_INTEGER": ("r",),
    "F90_REAL": ("p", "r"),
    "F90_COMPLEX": ("p", "r"),
}


class Recipe(namedtuple("Recipe", "combiner base arguments")):
    """``derived.build`` takes the same three. Datatypes appear in it as their states."""

    __slots__ = ()
    combiner: str
    base: Any
    arguments: dict[str, Any]


def contents(recipe: Recipe) -> tuple[list[int], list[int], list[Any]]:
    """The integers, large counts and datatypes that MPI_Type_get_contents_c gives."""
    given = dict(recipe.arguments)
    datatypes = list(given.pop("datatypes", [recipe.base] if recipe.base else []))
    if recipe.combiner.startswith("F90"):
        return _flat(given.values()), [], []
    if recipe.combiner == "SUBARRAY":
        integers = [len(given["sizes"]), given.pop("order")]
        return integers, _flat(given.values()), datatypes
    if recipe.combiner == "DARRAY":
        sizes = given.pop("gsizes")
        size, rank, *rest = _flat(given.values())
        return [size, rank, len(sizes), *rest], list(sizes), datatypes
    blocks = [len(given["displacements"])] if "displacements" in given else []
    return [], blocks + _flat(given.values()), datatypes


def _flat(values: Iterable[int | list[int]]) -> list[int]:
    return [each for value in values for each in (value if isinstance(value, list) else [value])]
