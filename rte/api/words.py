"""Python's values as the words of a command."""

from __future__ import annotations

import os
from collections.abc import Iterable

Word = str | os.PathLike[str]


def word(value: object) -> str:
    return os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else str(value)


def words(values: Iterable[object], what: str) -> list[str]:
    """A string would be taken letter by letter."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise TypeError(f"{what} must be a list of words, not {values!r}")
    return list(map(word, values))
