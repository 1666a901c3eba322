"""Where a task's output goes."""

from __future__ import annotations

import os
import re
from functools import cache

from rte.base.errors import RteError, UsageError
from rte.batch.model import NO_INDEX

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from rte.batch.model import Request


def pattern(request: Request, name: str, directory: str) -> str:
    """Return an absolute path in which only %j, %a and %% are left to fill in."""
    typed = request.output or ("rte-%j_%a.out" if request.array else "rte-%j.out")
    known = {"%x": name.replace("/", "_").replace("%", "%%"), "%A": "%j"}
    known |= {} if request.array else {"%a": "0"}
    typed = re.sub("%.", lambda code: known.get(code[0], code[0]), typed)
    if request.array and "%a" not in re.findall("%.", typed) and typed != os.devnull:
        raise UsageError(
            "the tasks of the array would overwrite each other's --output.",
            remedy="Put %a in it, which stands for the index.",
        )
    return os.path.join(directory.replace("%", "%%"), typed)


def require_directory(pattern: str) -> None:
    folder = os.path.dirname(pattern)
    path = fill(folder, "", "")
    if "%" not in folder.replace("%%", "") and not os.path.isdir(path):
        raise RteError(f"the directory for --output, {path!r}, does not exist.", "Create it first.")
    if "%" not in pattern and os.path.isdir(pattern):
        example = os.path.join(pattern, "%j.out")
        raise RteError(f"--output {pattern!r} is a directory.", f"Name a file, such as {example}.")


def fill(pattern: str, job: str, index: str, text: Callable[[str], str] = str) -> str:
    """`text` is applied to what lies between the codes."""
    codes = {"%j": job, "%a": index, "%%": text("%")}
    return "".join(codes.get(piece) or text(piece) for piece in re.split("(%.)", pattern) if piece)


def path(pattern: str, job: int, index: int) -> str:
    return _format(pattern).format(job, 0 if index == NO_INDEX else index)


@cache
def _format(pattern: str) -> str:
    """A listing fills in the same few patterns for thousands of tasks."""
    return fill(pattern, "{0}", "{1}", lambda text: text.replace("{", "{{").replace("}", "}}"))
