"""Imports rte's own modules with less ceremony. A launch imports over a hundred of them."""

from __future__ import annotations

import marshal
import os
import sys
from _frozen_importlib import ModuleSpec  # importlib's public names would cost more than we save
from _frozen_importlib_external import (
    EXTENSION_SUFFIXES,
    MAGIC_NUMBER,
    ExtensionFileLoader,
    SourceFileLoader,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import CodeType

_HEADER = 16  # of a .pyc: the magic number, flags, and the source's time and size
_CACHED = f".{sys.implementation.cache_tag}.pyc"
_listings: dict[str, set[str]] = {}


class _Loader(SourceFileLoader):
    cached: str

    def get_code(self, fullname: str) -> CodeType | None:
        try:
            source = os.stat(self.path)
            with open(self.cached, "rb", 0) as file:
                content = file.readall()
        except OSError:
            return super().get_code(fullname)
        stamp = (source.st_size << 32 | int(source.st_mtime)).to_bytes(8, "little")
        if content[:_HEADER] == MAGIC_NUMBER + bytes(4) + stamp:
            code: CodeType = marshal.loads(content[_HEADER:])
            if code.co_filename == self.path:
                return code
        return super().get_code(fullname)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, _: object = None
    ) -> ModuleSpec | None:
        if not (path and name.startswith("rte.")):
            return None
        folder, stem = path[0], name.rpartition(".")[2]
        files = _listings.get(folder) or _listings.setdefault(folder, set(os.listdir(folder)))
        if (compiled := stem + EXTENSION_SUFFIXES[0]) in files:
            file = f"{folder}/{compiled}"
            spec = ModuleSpec(name, ExtensionFileLoader(name, file), origin=file)
        elif f"{stem}.py" in files:
            loader = _Loader(name, f"{folder}/{stem}.py")
            spec = ModuleSpec(name, loader, origin=loader.path)
            spec.cached = loader.cached = f"{folder}/__pycache__/{stem}{_CACHED}"
        else:
            return None
        spec.has_location = True
        return spec


_FINDER = _Finder()


def switch_on() -> None:
    if not sys.flags.optimize:
        sys.meta_path.insert(0, _FINDER)


def switch_off() -> None:
    if _FINDER in sys.meta_path:
        sys.meta_path.remove(_FINDER)
