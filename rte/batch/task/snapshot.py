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

from rte.base.text import counted
from rte.batch import launch
from rte.batch.task import exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping

    from rte.batch.task.program import Program

MAX_BYTES = 1 << 20  # of source; of the files beyond it, only checksums are taken
ROOT = "RTE_CODE_ROOT"  # the job's directory, to which the paths within it are relative

_INDEX, _TEXT = "RTE_CODE_INDEX_", "RTE_CODE_TEXT_"
_MAX_PACKED = 1 << 19  # for source that is mostly data, which does not shrink
_FILE = r"""[^\s"'`=;&|<>()]+\.py\b"""
_IMPORT = r"""(?m)(?:^|[;:])[ \t]*(?:from[ \t]+([\w.]+)[ \t]+import|import[ \t]+([\w., \t]+))"""
_NAMED_MODULE = r"""(?:(?<!\S)-m[ \t]*|(?:import_module|__import__)\(\s*f?["'])([\w.]+)"""
# A job that writes a file, by its plain name, means the one that it has written.
_WRITES = r"""(?x)
    (?<![->]) >>? [ \t]* (\S+)
  | \b(?:cp|mv|ln|rsync) [ \t] [^;&|]*? (\S+) [ \t]* (?:$|[;&|])
  | \b(?:sed[ \t]+-\w*i\S*|tee|patch) [ \t] ([^;&|]*)
  | \bopen\( (["'][^"']+["']) ,[ ]? (?:mode=)? ["'][wxa]
  | \bPath\( (["'][^"']+["']) \)\.write_
"""
_UPDATES_ITSELF = r"\bgit\b[^;&|\n]*[ \t](?:pull|checkout|switch|reset|merge|apply)\b"


def take(program: Program, also: Iterable[str] = ()) -> dict[str, str]:
    """Return the variables that hold the files which a program names or imports, at any depth."""
    project = _Project()
    own = [program.path] if program.source is not None and not program.once else []
    shell = exports.script_text(program)
    if shell and "git" in shell and re.search(_UPDATES_ITSELF, shell):
        return {}
    for path in (*own, *also, *(word for word in program.argv() if word.endswith(".py"))):
        project.add_script(path)
    project.follow_command(shell or " ".join(program.argv()))
    files = project.gather()
    budget = MAX_BYTES
    while sum(map(len, (packed := _pack(files, budget)).values())) > _MAX_PACKED and budget:
        budget //= 2
    if left := sum(start < 0 for _, _, start, _ in _records(packed)):
        print(
            f"rte: the job's Python files are over 1 MiB, so {counted(left, 'file')} of them must "
            "not change until it has ended. --live-code lifts that.",
            file=sys.stderr,
        )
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


def variables(code: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """Return what to add to a job's. Packed text may happen to look like a credential."""
    if not code:
        return {}
    names = f"{env.get(exports.NAMES, '')} RTE_CODE_*".lstrip()
    return {**code, ROOT: env["PWD"], exports.NAMES: names}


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


class _Project:
    """Finds files by patterns and not by parsing, since one too many does no harm."""

    def __init__(self) -> None:
        here = os.getcwd()
        library = os.path.dirname(os.__file__)
        editable = [e for e in sys.path if "-packages" not in e and not e.startswith(library)]
        self._directories = [here]  # in which the job may run a file
        self._roots = dict.fromkeys([here, f"{here}/src", *filter(os.path.isdir, editable)])
        self._queue: list[str] = []
        self._seen: set[str] = set()
        self._written: set[str] = set()

    def add_script(self, path: str) -> None:
        if os.path.isfile(path):
            folder = os.path.dirname(os.path.realpath(path))
            self._roots |= dict.fromkeys([folder, os.path.dirname(folder)])
            self._add(path)

    def follow_command(self, text: str) -> None:
        if ".py" in text or "-m" in text:
            for word in re.findall(r"\bcd[ \t]+([^\s;&|)]+)", text):
                self._directories += filter(os.path.isdir, self._meanings(word.replace('"', "")))
            self._roots |= dict.fromkeys(self._directories)
            self._follow_names(text.replace('"', ""), ".")

    def gather(self) -> dict[str, bytes]:
        files = {}
        for path in self._queue:  # which grows
            with suppress(OSError):
                with open(path, "rb") as file:
                    files[path] = source = file.read()
                text, folder = source.decode(errors="replace"), os.path.dirname(path)
                self._follow_names(text, folder)
                for start, listed in re.findall(_IMPORT, text):
                    for words in filter(None, map(str.split, (start or listed).split(","))):
                        self._follow_import(words[0], folder)
        return {path: source for path, source in files.items() if path not in self._written}

    def _follow_names(self, text: str, folder: str) -> None:
        for line in (line for line in text.split("\n") if ".py" in line and len(line) < 2000):
            for targets in re.findall(_WRITES, line):
                for word in re.findall(_FILE, " ".join(targets)):
                    self._written |= {
                        os.path.realpath(os.path.join(each, word)) for each in self._directories
                    }
            for word in re.findall(_FILE, line):
                for path in (*self._meanings(word), os.path.join(folder, word)):
                    self.add_script(path)
        for module in re.findall(_NAMED_MODULE, text):
            self._follow_import(module, folder)

    def _meanings(self, word: str) -> list[str]:
        """A variable that only the job will have most likely stands for its directory."""
        path = re.sub(r"^\$\{?\w+\}?/", "", os.path.expanduser(os.path.expandvars(word)))
        return [os.path.join(directory, path) for directory in self._directories]

    def _follow_import(self, module: str, folder: str) -> None:
        dots = len(module) - len(module := module.lstrip("."))
        roots = [folder + "/.." * (dots - 1)] if dots else [folder, *self._roots]
        for path in roots if module.partition(".")[0] != "rte" else ():
            for part in filter(None, module.split(".")):
                path = f"{path}/{part}"
                self._add(f"{path}.py")
                self._add_package(path)

    def _add_package(self, folder: str) -> None:
        """All of it, since frameworks import a package's modules by computed names."""
        if folder in self._seen:
            return
        self._seen.add(folder)
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.endswith(".py"):
                    self._add(entry.path)
                elif entry.is_dir(follow_symlinks=False) and os.path.isfile(
                    f"{entry.path}/__init__.py"
                ):
                    self._add_package(entry.path)

    def _add(self, path: str) -> None:
        if path not in self._seen and os.path.isfile(path):
            folder, name = os.path.split(path)
            if (real := os.path.join(os.path.realpath(folder), name)) not in self._seen:
                self._queue.append(real)
            self._seen.add(real)
        self._seen.add(path)
