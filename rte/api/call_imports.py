"""What a function will import in the ranks: for mpirun's choice of an MPI, and to be captured."""

from __future__ import annotations

import dis
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType

from rte.api import sources
from rte.launcher.mpi_choice.commands import CALL_VARIABLE


def names(function: Callable[..., object], args: Sequence[object]) -> list[str]:
    inner = getattr(function, "func", function)  # of a partial
    home = getattr(inner, "__module__", "")
    found = set(_modules([function, inner, *args], {"__main__", home})) - {"__main__"}
    if "-packages/" not in (getattr(sys.modules.get(home), "__file__", None) or ""):
        found.discard(home)  # it is sent, and so never imported
    return [name for name in sorted(found) if all(map(str.isidentifier, name.split(".")))]


def variables(imported: Sequence[str]) -> dict[str, str]:
    path = ":".join(map(os.path.abspath, sys.path))
    return {CALL_VARIABLE: "\n".join([path, *(f"import {name}" for name in imported)])}


def own_files(imported: Sequence[str]) -> list[str]:
    """Return the project's modules that are loaded, or that the function will import."""
    loaded = list(sys.modules.items())
    files = [
        getattr(module, "__dict__", {}).get("__file__")
        for name, module in loaded
        if name.partition(".")[0] not in ("__main__", "rte")
    ]
    files += [
        os.path.join(entry, *name.split(".")) + ending
        for name in imported
        if name not in sys.modules
        for entry in sys.path
        for ending in (".py", "/__init__.py")
    ]
    paths = {os.path.abspath(file) for file in files if str(file).endswith(".py") and file}
    own = (path for path in paths if not sources.is_installed(path) and "-packages/" not in path)
    return sorted(filter(os.path.isfile, own))


def _modules(pending: list[object], sent: set[str]) -> Iterator[str]:
    """Look into the code of the `sent` modules, but not into containers, which may be vast."""
    seen = set()
    for value in pending:
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, ModuleType):
            yield value.__name__
        elif isinstance(value, partial):
            pending += [value.func, *value.args, *value.keywords.values()]
        elif isinstance(value, MethodType):
            pending += [value.__func__, value.__self__]
        elif isinstance(value, FunctionType | type):
            yield str(value.__module__)
            if value.__module__ not in sent and value.__module__ in sys.modules:
                continue
            if isinstance(value, FunctionType):
                yield from _named_by(value, pending)
            else:
                pending += [*value.__bases__, *vars(value).values()]
        elif callable(value) and isinstance(module := getattr(value, "__module__", None), str):
            yield module
            pending.append(type(value))
        elif not type(value).__module__.startswith("rte."):  # a handle, which any MPI has
            pending.append(type(value))


def _named_by(function: FunctionType, pending: list[object]) -> Iterator[str]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # an empty one
            pending.append(cell.cell_contents)
    codes = [function.__code__]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
        module = ""
        for instruction in dis.get_instructions(code):
            if instruction.opname == "IMPORT_NAME":
                yield (module := instruction.argval)
            elif instruction.opname == "IMPORT_FROM":
                yield f"{module}.{instruction.argval}"
            elif instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                pending.append(function.__globals__.get(instruction.argval))
