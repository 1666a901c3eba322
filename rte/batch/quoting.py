"""Users' text as words for bash."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable


def word(text: str) -> str:
    """Keep it on one line: LSF and Grid Engine take a directive from any line of a script.

    sbatch, for which a backslash escapes even between single quotes, also reads it as one word.
    """
    if text.isprintable() and "\\" not in text:
        return shlex.quote(text)
    pieces = (each if each.isprintable() and each not in "\\'" else _escaped(each) for each in text)
    return f"$'{''.join(pieces)}'"


def words(texts: Iterable[str]) -> str:
    return " ".join(map(word, texts))


def _escaped(character: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in os.fsencode(character))
