"""Outside rte's mpirun, makes rte's runtime the ``mpi4py.MPI`` of an mpi4py that finds no MPI.

mpi4py always has the first try. Until that has failed, nothing of the package `rte` is imported.
"""

from __future__ import annotations

import errno
import importlib.util
import os
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from types import ModuleType

_NAME = "mpi4py.MPI"
# mpirun has chosen an MPI, or the user has: by a variable, or by a setting of mpi4py's loader.
_CHOOSING_VARIABLES = "RTE_MPI", "MPI4PY_LIBMPI", "MPI4PY_MPIABI"
_CHOOSING_SETTINGS = "LIBMPI", "LIBMPI_PATH", "MPIABI"

_is_asking_others = False  # Python calls finders under its import lock


def find_spec() -> ModuleSpec | None:
    global _is_asking_others
    if _is_asking_others or _is_chosen():
        return None
    _is_asking_others = True
    try:
        spec = importlib.util.find_spec(_NAME)
    except RuntimeError as error:  # from mpi4py's wheel, with a line for each file that it tried
        heading, *attempts = str(error).split("\n")
        if heading != "cannot load MPI library" or not _may_take_over(error, attempts):
            raise
        return _take_over()
    finally:
        _is_asking_others = False
    if spec and spec.origin and type(spec.loader) is ExtensionFileLoader:
        spec.loader = _LinkedLoader(_NAME, spec.origin)
    return spec


class _LinkedLoader(ExtensionFileLoader):
    """An mpi4py that was built from source links its MPI, and misses it only as it is loaded."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        spec.loader = ExtensionFileLoader(self.name, self.path)
        try:
            return super().create_module(spec)
        except ImportError as error:
            if not _may_take_over(error, [str(error)]):
                raise
        spec.loader, spec.has_location = _take_over().loader, False
        return ModuleType(_NAME)


def _is_chosen() -> bool:
    loader = sys.modules.get("mpi4py._mpiabi")
    return any(os.environ.get(name) for name in _CHOOSING_VARIABLES) or any(
        getattr(loader, name, None) for name in _CHOOSING_SETTINGS
    )


def _says_mpi_is_absent(dlerror: str) -> bool:
    """An MPI that is there but broken is the user's to mend, so its error must reach them."""
    library = os.path.basename(dlerror.partition(": ")[0])
    return library.startswith("libmpi") and os.strerror(errno.ENOENT) in dlerror


def _may_take_over(error: Exception, dlerrors: list[str]) -> bool:
    if not all(map(_says_mpi_is_absent, dlerrors)):
        return False
    from rte.protocol import pmi_client

    if refusal := pmi_client.why_not_joinable():
        error.add_note(f"rte cannot take the place of that MPI: {refusal}")
    return not refusal


def _take_over() -> ModuleSpec:
    from rte.agent import compat

    compat.install()
    return compat.runtime_spec()
