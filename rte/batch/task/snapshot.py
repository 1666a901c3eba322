"""The project's Python files as they were at submission, so that a job sees one version of them.

They travel in variables, like the script. In each Python process of the job,
``rte/agent/startup/rte_captured_code.py`` puts them in the place of those that have changed.
"""

from __future__ import annotations

import base64
import os
import re
import sys
import zlib
from contextlib import suppress

from rte.base.errors import quoted
from rte.base.text import counted
from rte.batch import launch
from rte.batch.task import exports
from rte.batch.task.project import Project

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping

    from rte.batch.task.program import Program

MAX_BYTES = 1 << 20  # of source; of the files beyond it, only checksums are taken
ROOT = "RTE_CODE_ROOT"  # where the job was submitted; the paths within that are relative

_INDEX, _TEXT = "RTE_CODE_INDEX_", "RTE_CODE_TEXT_"
_MAX_PACKED = 1 << 19  # for source that is mostly data, which does not shrink
_UPDATES_ITSELF = r"\bgit\b[^;&|\n]*[ \t](?:pull|checkout|switch|reset|merge|apply)\b"
# A Python that has no rte finds the captured files only by PYTHONPATH.
_REPLACES_PATH = r"\bunset\b[^;&|\n]*\bPYTHONPATH\b|\bPYTHONPATH=(?!\S*\$\{?PYTHONPATH)"
_CHANGES_PYTHON = r"\bactivate\b|\bmodule[ \t]+(?:load|add)\b"


def take(program: Program, also: Iterable[str] = (), directory: str = ".") -> dict[str, str]:
    """Return the variables that hold the files which a program names or imports, at any depth.

    `directory` is where it begins. The paths are kept as seen from here.
    """
    project = Project(directory)
    own = [program.path] if program.source is not None and not program.once else []
    for path in (*own, *also, *(word for word in program.argv() if word.endswith(".py"))):
        project.add_script(path)
    project.follow_command(exports.script_text(program) or " ".join(program.argv()))
    shell, files, budget = project.commands, project.gather(), MAX_BYTES
    if files and "git" in shell and (update := re.search(_UPDATES_ITSELF, shell)):
        notice = f"the script runs {quoted(update[0])}, so its Python files are not captured"
        print(f"rte: {notice}. --live-code says so too, and draws no notice.", file=sys.stderr)
        return {}
    why, remedy = "the job's Python files are over 1 MiB", "--live-code lifts that"
    if files and re.search(_REPLACES_PATH, shell) and re.search(_CHANGES_PYTHON, shell):
        why, budget = "the script replaces PYTHONPATH for another environment's Python", 0
        remedy = "Keeping $PYTHONPATH in the new value lifts that, and so does --live-code"
    while sum(map(len, (packed := _pack(files, budget)).values())) > _MAX_PACKED and budget:
        budget //= 2
    if left := sum(start < 0 for _, _, start, _ in _records(packed)):
        notice = f"{why}, so {counted(left, 'file')} must not change until the job has ended"
        print(f"rte: {notice}. {remedy}.", file=sys.stderr)
    return packed


def paths(code: Mapping[str, str]) -> list[str]:
    return [path for *_, path in _records(code)]


def changed(code: Mapping[str, str], directory: str, captured: bool) -> list[str]:
    """Return the files that differ by now: those that were captured, or else the others."""
    found = []
    for checksum, size, start, path in _records(code):
        if (start >= 0) == captured:
            with suppress(OSError), open(os.path.join(directory, path), "rb") as file:
                if (zlib.crc32(source := file.read()), len(source)) != (checksum, size):
                    found.append(path)
    return found


def variables(code: Mapping[str, str], env: Mapping[str, str], root: str) -> dict[str, str]:
    """Return what to add to a job's. Packed text may happen to look like a credential."""
    if not code:
        return {}
    names = f"{env.get(exports.NAMES, '')} RTE_CODE_*".lstrip()
    return {**code, ROOT: root, exports.NAMES: names}


def _pack(files: Mapping[str, bytes], budget: int) -> dict[str, str]:
    here = os.getcwd().rstrip("/") + "/"
    records, text = [], bytearray()
    for path, source in files.items():
        start = len(text) if len(text) + len(source) <= budget else -1
        text += source if start >= 0 else b""
        record = f"{zlib.crc32(source)} {len(source)} {start} {path.removeprefix(here)}"
        records.append(os.fsencode(record))
    if not records:
        return {}
    return launch.in_variables(_INDEX, b"\0".join(records)) | launch.in_variables(_TEXT, text)


def _records(code: Mapping[str, str]) -> Iterator[tuple[int, int, int, str]]:
    if packed := "".join(code[name] for name in sorted(code) if name.startswith(_INDEX)):
        for record in zlib.decompress(base64.b64decode(packed)).split(b"\0"):
            checksum, size, start, path = os.fsdecode(record).split(" ", 3)
            yield int(checksum), int(size), int(start), path
