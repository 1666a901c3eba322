"""Gives rte's C library to what a Python process loads and was built for MPICH.

The loader takes a library that it has already in place of any other of that name. So it is enough
to load ours just before the first extension that links an MPICH, and most jobs never do.
"""

from __future__ import annotations

import _imp
import os
import sys

from rte.base import interposer, libmpi
from rte.base.after_import import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import FrameType
    from typing import Any

    from rte.base.elf import Loader

_NAMES = {os.path.basename(path): path for path in (libmpi.LIBRARY, libmpi.DEBIAN_NAME)}
_PASSED_OVER = "mpi4py", "numpy", "rte", "scipy"  # who imports the real mpi4py wants its MPI

_is_watching = _is_left_alone = False
_loader: Loader | None = None
on_load: Callable[[], object] | None = None  # the runtime's, once it is imported


def watch() -> None:
    global _is_watching
    if _is_watching:
        return
    _is_watching = True
    create_dynamic = _imp.create_dynamic

    def create_after_a_look(spec: ModuleSpec, *rest: Any) -> Any:
        package = spec.name.partition(".")[0]
        if spec.origin and package not in sys.stdlib_module_names and package not in _PASSED_OVER:
            _prepare_for(os.path.abspath(spec.origin))
        return create_dynamic(spec, *rest)

    _imp.create_dynamic = create_after_a_look
    after_import("ctypes", _watch_ctypes)


def leave_alone() -> None:
    """From now on a library keeps the MPI that it links."""
    global _is_left_alone
    _is_left_alone = True


def is_left_alone() -> bool:
    return _is_left_alone or os.environ.get("RTE_ALLOW_SECOND_MPI", "0") not in ("", "0")


def is_loaded() -> bool:
    return interposer.is_loaded(os.fsencode(libmpi.LIBRARY))


def can_load() -> bool:
    """An MPICH that came first has taken the name."""
    return not is_left_alone() and (is_loaded() or not interposer.is_loaded(b"libmpi.so.12"))


def _watch_ctypes(ctypes: Any) -> None:
    def open_after_a_look(name: Any, *rest: Any) -> Any:
        return dlopen(_prepare_for(os.fsdecode(name)) if name else name, *rest)

    if hasattr(ctypes, "_dlopen"):  # unless a file of the program's has that name
        dlopen, ctypes._dlopen = ctypes._dlopen, open_after_a_look


def _prepare_for(name: str) -> str:
    """Load our library if this one needs it, and return what to open in its place."""
    if not can_load():
        return name
    if name == getattr(sys.modules.get("rte.MPI"), "__file__", None):  # mpi4py's links its MPI
        return load(libmpi.LIBRARY)
    if not ("rte.MPI" in sys.modules or libmpi.VARIABLE in os.environ or _is_expected()):
        return name
    loader = _the_loader()
    path = loader.find(name)
    if _mpich_name(name) or _mpich_name(os.path.realpath(path)):
        return load(libmpi.LIBRARY)
    for linked, _ in loader.mpi_libraries(path) if path else ():
        if linked in _NAMES:
            load(_NAMES[linked])
    return name


def _mpich_name(path: str) -> bool:
    name = os.path.basename(path)
    return path == "libmpi.so" or name.startswith(("libmpi.so.12", "libmpich.so"))


def _is_expected() -> bool:
    """Tell whether code that is running will import the runtime. Without it, any MPI will do."""
    frame: FrameType | None = sys._getframe()
    while frame:
        names = frame.f_code.co_names
        if "mpi4py" in names or "mpi4py.MPI" in names or "rte.MPI" in names:
            return True
        if "rte" in names and "MPI" in names:
            return True
        frame = frame.f_back
    return False


def _the_loader() -> Loader:
    global _loader
    if _loader is None:
        from rte.base.elf import Loader

        _loader = Loader(os.environ, sys.executable)
    return _loader


def load(path: str) -> str:
    interposer.load(os.fsencode(path))
    if on_load:
        on_load()
    return path
