"""Makes ``mpi4py.MPI`` the included runtime, in a process of a job or for `rte_for_mpi4py`.

An installed mpi4py keeps all its other modules. Without one, `fallback` takes the package's place.
No file is ever installed under mpi4py's name.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_ONLY_IN_MPI4PY = {"__main__", "bench", "futures", "run", "typing", "util"}


def install() -> None:
    if _Runtime not in sys.meta_path:
        sys.meta_path.insert(0, _Runtime)
        sys.meta_path.append(_Fallback)
        try:
            from rte.base import interposer, late_libraries
        except ImportError:  # in a subinterpreter; or it was built for another machine
            return
        interposer.expose()  # now, since a library binds its calls as it is loaded
        late_libraries.watch()


def runtime_spec() -> ModuleSpec:
    from importlib.machinery import ModuleSpec

    return ModuleSpec("mpi4py.MPI", _Runtime)  # type: ignore[arg-type]


class _Runtime:
    """Asked before all other finders, so that no system MPI is ever loaded."""

    @staticmethod
    def find_spec(name: str, *_: object) -> ModuleSpec | None:
        return runtime_spec() if name == "mpi4py.MPI" else None

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(placeholder: ModuleType) -> None:
        __import__("rte.MPI")
        sys.modules[placeholder.__name__] = sys.modules["rte.MPI"]


class _Fallback:
    """Asked after all other finders, and so only for what is not installed."""

    @staticmethod
    def find_spec(name: str, *_: object) -> ModuleSpec | None:
        package, _dot, module = name.partition(".")
        if package != "mpi4py":
            return None
        if module in _ONLY_IN_MPI4PY:
            raise ModuleNotFoundError(
                f"{name} is part of mpi4py, which is not installed. Run `pip install mpi4py`; "
                "it then works on rte's runtime and needs no other MPI.",
                name=name,
            )
        if module:
            return None
        from importlib.machinery import ModuleSpec, SourceFileLoader

        path = os.path.join(os.path.dirname(__file__), "fallback.py")
        return ModuleSpec(name, SourceFileLoader(name, path), origin=path, is_package=True)
