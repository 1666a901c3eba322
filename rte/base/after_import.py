"""Adapt a module of the standard library without importing it, which would slow every start."""

from __future__ import annotations

import _frozen_importlib_external  # type: ignore[import-not-found,unused-ignore]
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any

_adapters: dict[str, list[Callable[[Any], None]]] = {}


def after_import(name: str, adapt: Callable[[Any], None]) -> None:
    """Call `adapt` with the module: now if it is loaded, or else as soon as it is."""
    if name in sys.modules:
        adapt(sys.modules[name])
    elif name in _adapters:
        _adapters[name].append(adapt)
    else:
        _adapters[name] = [adapt]
        sys.meta_path.insert(0, _Finder(name))


class _Finder:
    def __init__(self, name: str) -> None:
        self._name = name

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if name != self._name:
            return None
        if spec := _frozen_importlib_external.PathFinder.find_spec(name):
            spec.loader = spec.loader and _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        """`python -m` asks a loader for the module's code."""
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for adapt in _adapters[module.__spec__.name]:
            adapt(module)
