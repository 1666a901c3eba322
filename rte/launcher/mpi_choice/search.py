"""Where an interpreter would find a module."""

from __future__ import annotations

import _imp
import os
import sys

from rte.launcher.mpi_choice.files import lines_of, names_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence

    from rte.launcher.mpi_choice.program import Program

    Place = tuple[str, Sequence[str]]  # a module's file, if any, and a package's directories

_SITES = "site-packages", "dist-packages"
_OUR_VERSION = "{}.{}".format(*sys.version_info) + sys.abiflags


class Finder:
    """`editable` maps names to the places of packages that were installed with ``pip -e``."""

    def __init__(self, path: Sequence[str], version: str, editable: Mapping[str, str]) -> None:
        self.path = path
        self.version = version
        ours, theirs = (each.replace(".", "") for each in (_OUR_VERSION, version))
        first, *others = _imp.extension_suffixes()
        self.extension_suffixes = (first.replace(ours, theirs, 1), *others)
        self._editable = editable
        self._places: dict[str, Place] = {}

    def extend(self, directories: Sequence[str]) -> None:
        self.path = list(dict.fromkeys([*self.path, *directories]))
        self._places.clear()

    def locate(self, name: str) -> Place:
        if name not in self._places:
            parent, _, last = name.rpartition(".")
            directories = self.locate(parent)[1] if parent else self.path
            stems = [os.path.join(directory, last) for directory in directories]
            if name in self._editable:
                stems.append(self._editable[name])
            self._places[name] = self.first_of(stems)
        return self._places[name]

    def first_of(self, stems: Sequence[str]) -> Place:
        portions = []
        for stem in stems:
            if os.path.isdir(stem):
                if file := self._file(f"{stem}/__init__"):
                    return file, [stem]
                portions.append(stem)
            if file := self._file(stem):
                return file, []
        return "", portions

    def _file(self, stem: str) -> str:
        files = (stem + suffix for suffix in (*self.extension_suffixes, ".py"))
        return next((file for file in files if os.access(file, os.R_OK)), "")


def is_site(directory: str) -> bool:
    return directory.endswith(_SITES)


def users_path(program: Program) -> list[str]:
    """Return the start of sys.path. The first entry has the program's own modules."""
    first = program.directory
    if script := program.script and os.path.realpath(program.script):
        first = script if os.path.isdir(script) else os.path.dirname(script)
    named = program.env.get("PYTHONPATH")
    entries = [*(program.path or [first]), *(named.split(":") if named else ())]
    return [os.path.normpath(os.path.join(program.directory, entry)) for entry in entries]


def finder_of(program: Program) -> Finder:
    """The rest of the path is worked out as `site` would, since the interpreter is never run."""
    prefix = os.path.dirname(os.path.dirname(os.path.normpath(program.python)))
    version = ""
    if os.path.realpath(prefix) != os.path.realpath(sys.prefix):
        from rte.launcher.mpi_choice import other_python

        version, sites = other_python.version_and_path(program.python)
    if not version:  # it is mpirun's own, or a shim such as pyenv's, which likely leads to that
        # What follows the standard library's entries; .pth files may have run code to add some.
        start = next((index for index, entry in enumerate(sys.path) if "lib-dynload" in entry), 0)
        version, sites = _OUR_VERSION, sys.path[start + 1 :]
    path = list(dict.fromkeys([*users_path(program), *sites]))
    return Finder(path, version, dict(_editable(filter(is_site, path))))


def _editable(sites: Iterator[str]) -> Iterator[tuple[str, str]]:
    """setuptools writes a finder for each, with a line ``MAPPING = {'name': '/place', ...}``."""
    for site in sites:
        for name in names_in(site):
            if name.startswith("__editable__") and name.endswith("_finder.py"):
                lines = lines_of(f"{site}/{name}")
                texts = next((line for line in lines if line.startswith("MAPPING")), "").split("'")
                yield from zip(texts[1::4], texts[3::4], strict=False)
