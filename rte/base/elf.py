"""Reads binaries: above all, which MPI libraries one would bring in. `ldd` would run the loader."""

from __future__ import annotations

import os
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    Libraries = tuple[
        tuple[str, str], ...
    ]  # each one's name as it is linked, and its path if found

_ELF64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_NEEDED, _DT_STRTAB, _DT_RPATH, _DT_RUNPATH = 1, 5, 15, 29
_LONGEST_STRING = 1 << 14


class Loader:
    """Searches as ld.so(8) describes."""

    def __init__(self, env: Mapping[str, str], python: str) -> None:
        self._library_path = list(filter(None, env.get("LD_LIBRARY_PATH", "").split(":")))
        self._entries: dict[str, dict[int, list[str]]] = {}
        self._system = _system_libraries()
        self._pythons_rpath = self._directories(os.path.realpath(python), _DT_RPATH)

    def mpi_libraries(self, file: str) -> Libraries:
        """Look through all that it links, directly or not."""
        found = {}
        seen = set()
        pending = [(file, self._pythons_rpath)]
        for path, inherited in pending:
            rpath = [*self._directories(path, _DT_RPATH), *inherited]
            runpath = self._directories(path, _DT_RUNPATH)
            search = [*self._library_path, *runpath] if runpath else [*rpath, *self._library_path]
            for name in self._entries[path].get(_DT_NEEDED, ()):
                if name not in seen:
                    seen.add(name)
                    library = self._find(name, search)
                    if os.path.basename(name).startswith("libmpi"):
                        found[name] = library
                    if library:
                        pending.append((library, rpath))
        return tuple(found.items())

    def find(self, name: str) -> str:
        """Return the path of what Python would open by this name, or ""."""
        if "/" in name:
            return os.path.abspath(name)
        return self._find(name, [*self._pythons_rpath, *self._library_path])

    def _find(self, name: str, search: Sequence[str]) -> str:
        paths = (os.path.join(directory, name) for directory in search)
        path = next(filter(os.path.isfile, paths), "") or self._system.get(name, "")
        return path and os.path.join(
            os.path.realpath(os.path.dirname(path)), os.path.basename(path)
        )

    def _directories(self, file: str, tag: int) -> list[str]:
        if file not in self._entries:
            self._entries[file] = dynamic_entries(file)
        text = ":".join(self._entries[file].get(tag, ())).replace("${ORIGIN}", "$ORIGIN")
        return list(filter(None, text.replace("$ORIGIN", os.path.dirname(file)).split(":")))


def needed(file: str) -> list[str]:
    return dynamic_entries(file).get(_DT_NEEDED, [])


def search_path(file: str) -> list[str]:
    entries = dynamic_entries(file)
    return ":".join([*entries.get(_DT_RPATH, ()), *entries.get(_DT_RUNPATH, ())]).split(":")


def section_names(file: str) -> set[str]:
    """A damaged file has none."""
    try:
        with open(file, "rb", buffering=0) as stream:
            fd = stream.fileno()
            table, index = struct.unpack("<40xQ14xH", os.pread(fd, 64, 0))
            offset, size = struct.unpack("<24xQQ24x", os.pread(fd, 64, table + 64 * index))
            return set(os.fsdecode(os.pread(fd, min(size, 1 << 16), offset)).split("\0"))
    except (OSError, OverflowError, struct.error):
        return set()


def dynamic_entries(file: str) -> dict[int, list[str]]:
    """Return the needed libraries and the search paths, by tag. A damaged file has none."""
    try:
        with open(file, "rb", buffering=0) as stream:
            return _read_entries(stream.fileno())
    except (OSError, OverflowError, StopIteration, struct.error):
        return {}


def _read_entries(fd: int) -> dict[int, list[str]]:
    header = os.pread(fd, 64, 0)
    if not header.startswith(_ELF64_LITTLE_ENDIAN):
        return {}
    table, count = struct.unpack("<32xQ16xH6x", header)
    segments = list(struct.iter_unpack("<I4xQQ8xQ16x", os.pread(fd, 56 * count, table)))
    offset, size = next((at, size) for kind, at, _, size in segments if kind == _PT_DYNAMIC)
    tags = list(struct.iter_unpack("<qQ", os.pread(fd, min(size, 1 << 16), offset)))
    address = next(value for tag, value in tags if tag == _DT_STRTAB)
    strings = next(
        at + address - start
        for kind, at, start, size in segments
        if kind == _PT_LOAD and start <= address < start + size
    )
    entries: dict[int, list[str]] = {}
    for tag, value in tags:
        if tag in (_DT_NEEDED, _DT_RPATH, _DT_RUNPATH):
            text = os.pread(fd, _LONGEST_STRING, strings + value).partition(b"\0")[0]
            entries.setdefault(tag, []).append(os.fsdecode(text))
    return entries


def _system_libraries() -> dict[str, str]:
    """Every format of ldconfig's cache ends in a table of paths."""
    try:
        with open("/etc/ld.so.cache", "rb") as cache:
            texts = cache.read().split(b"\0")
    except OSError:
        return {}
    paths = (os.fsdecode(text) for text in texts if text.startswith(b"/") and b".so" in text)
    return {path.rpartition("/")[2]: path for path in paths if "/i386" not in path}
