"""The options that stand in a script, on ``#RTE`` lines."""

from __future__ import annotations

import re
import sys

from rte.base.errors import UsageError, quoted
from rte.base.text import numbered, shell_words
from rte.batch.options import COMMAND, parse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any


def read(path: str, source: str) -> dict[str, Any]:
    """Such a line may stand anywhere but in a here-document."""
    values: dict[str, Any] = {}
    for where, text in _directives(path, source):
        try:
            if extra := parse(shell_words(text.replace("\N{NO-BREAK SPACE}", " ")), values):
                raise UsageError(f"{quoted(extra[0])} is not an option.", "Write: #RTE -n 4")
            if misplaced := [each for each in COMMAND if each.field in values]:
                raise UsageError(f"{misplaced[0].flags} belongs on the command line.")
            if "wrap" in values:
                raise UsageError("--wrap belongs on the command line.")
        except UsageError as error:
            raise UsageError(f"{where}: {error.message}", error.remedy) from None
    return values


def _directives(path: str, source: str) -> Iterable[tuple[str, str]]:
    """A space after ``#`` makes a comment. A formatter may have put it there, so that is said."""
    for where, line in outside_here_documents(list(numbered(path, source))):
        if match := re.match(r"#RTE(?=\s|$)|#(?i:rte)\s+(?=[-\u2013\u2014]-?\w)", line):
            yield where, line[match.end() :]
        elif re.match(r"#\s+RTE\s+-", line):
            remedy = "'#RTE' is obeyed, also in a docstring, and '##RTE' draws no notice."
            print(f"rte: {where} is a comment, by its space. {remedy}", file=sys.stderr)


def outside_here_documents(lines: Sequence[tuple[str, str]]) -> Iterable[tuple[str, str]]:
    """A script may write another job's script. A ``<<`` whose word never follows is a shift."""
    opening = re.compile(r"""(?<!<)<<-?\s*['"\\]?([\w.-]+)""")
    last = {line: position for position, (_, line) in enumerate(lines)}
    closing = None
    for position, (where, line) in enumerate(lines):
        if closing:
            closing = None if line == closing else closing
        elif line.startswith("#"):
            yield where, line
        elif (match := opening.search(line)) and last.get(match[1], 0) > position:
            closing = match[1]
