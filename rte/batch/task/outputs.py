"""Where a task's output goes."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from functools import cache

from rte.base.errors import RteError, UsageError
from rte.batch.model import NO_INDEX
from rte.batch.sbatch.job import Submitted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from sqlite3 import Row
    from typing import Any

    from rte.batch.model import Request

_CODE = r"(%\d{0,2}.)"  # a Slurm script may pad a number, as with %4a


def pattern(request: Request, name: str, directory: str) -> str:
    """Return an absolute path in which only %j, %a, %N and %% are left to fill in."""
    typed = request.output or ("rte-%j_%a.out" if request.array else "rte-%j.out")
    known = {"%x": name.replace("/", "_").replace("%", "%%")}
    known |= {} if request.array else {"%a": "0"}
    typed = re.sub(_CODE, lambda code: known.get(code[0], code[0].replace("A", "j")), typed)
    may_share = typed == os.devnull or request.sbatch
    if request.array and "a" not in _letters(typed) and not may_share:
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


def of_task(details: Mapping[str, Any], task: Row | Mapping[str, Any]) -> str | None:
    """Return the path of a task's output. ``mpirun --queue`` has none."""
    if task["log"]:
        return str(json.loads(task["log"]))
    host = (task["hosts"] or "%N").partition(",")[0]
    if "script" in (slurms := details.get("sbatch", ())):
        return Submitted(**slurms).path(slurms["output"], task["job"], task["number"], host)
    return details["output"] and path(details["output"], task["job"], task["number"], host)


def path(pattern: str, job: int, index: int, host: str = "%N") -> str:
    return _format(pattern).format(j=job, a=0 if index == NO_INDEX else index, N=host)


@cache
def _format(pattern: str) -> str:
    """A listing fills in the same few patterns for thousands of tasks."""

    def field(code: re.Match[str]) -> str:
        width, letter = code[0][1:-1], code[0][-1]
        if letter in "ja":
            return f"{{{letter}:0{width or 1}}}"
        return {"N": "{N}", "%": "%"}.get(letter, code[0])

    return re.sub(_CODE, field, pattern.replace("{", "{{").replace("}", "}}"))


def _letters(pattern: str) -> set[str]:
    return {code[-1] for code in re.findall(_CODE, pattern)}


class Files:
    """The file system on which a job's output will be."""

    def create(self, path: str) -> bool:
        """Return False if it exists. Any other trouble is the job's to report, when it starts."""
        try:
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
        except OSError as error:
            return not isinstance(error, FileExistsError)
        return True

    def names(self, folder: str) -> list[str]:
        with suppress(OSError):
            return os.listdir(folder)
        return []

    def remove(self, path: str) -> None:
        with suppress(OSError):
            os.unlink(path)


def claim(
    pattern: str, request: Request, reserve: Callable[[int], int], files: Files
) -> tuple[int, str | None]:
    """Take an id whose logs are no other job's, since other queues may write to this directory.

    The first task's log is made now, and returned. An array looks for rivals only after that, so
    of two that are submitted at once, at least one sees the other. `reserve` takes the least id.
    """
    job, (folder, name) = reserve(1), os.path.split(pattern)
    if "j" not in _letters(name) or "N" in _letters(name) or _letters(folder) - {"%"}:
        return job, None
    first = min(span[0] for span in request.array.spans) if request.array else NO_INDEX
    meanings = {"j": r"(\d+)", "a": r"\d+", "%": "%"}
    pieces = re.split(_CODE, name)
    pieces[::2] = map(re.escape, pieces[::2])
    pieces[1::2] = (meanings.get(code[-1], re.escape(code)) for code in pieces[1::2])
    is_log = re.compile("".join(pieces), re.ASCII).fullmatch
    while True:
        made = files.create(log := path(pattern, job, first))
        if made and not request.array:
            return job, log
        directory, own = os.path.split(log)
        others = (is_log(each) for each in files.names(directory) if not made or each != own)
        taken = {int(match[1]) for match in others if match}
        if made and job not in taken:
            return job, log
        if made:
            files.remove(log)
        job = reserve(next(n for n in range(job + 1, job + len(taken) + 2) if n not in taken))
