"""Keeps mpi4py on MPICH off a network module that hangs it.

Over TCP, the UCX module of MPICH 4.3 and 5.0 loses messages for ``ANY_SOURCE``, on which PETSc
relies. It is the default of conda-forge's and PyPI's builds, which have the OFI module too.
"""

from __future__ import annotations

import os

from rte.base import elf
from rte.launcher.mpi_choice import commands, mpi4py_build
from rte.launcher.mpi_choice.files import names_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from rte.base.model import JobSpec

_BOTH_MODULES = {"libucp.so.0", "libfabric.so.1"}


def for_several_hosts(spec: JobSpec) -> JobSpec:
    envs = [commands.environment_of(app) for app in spec.apps]
    chosen = any(n.startswith("UCX_") or n.endswith("_CH4_NETMOD") for env in envs for n in env)
    if chosen or names_in("/sys/class/infiniband"):
        return spec
    if not any(_BOTH_MODULES.issubset(elf.needed(library)) for library in _libraries(spec)):
        return spec
    apps = (app.replace(env={**app.env, "MPIR_CVAR_CH4_NETMOD": "ofi"}) for app in spec.apps)
    return spec.replace(apps=tuple(apps))


def _libraries(spec: JobSpec) -> Iterator[str]:
    """Yield the files that mpi4py may load. Its wheel looks in its Python's prefix too."""
    for program in (each for app in spec.apps for each in commands.python_programs(app)):
        if named := program.env.get("MPI4PY_LIBMPI"):
            yield from named.split(":")
            continue
        prefix = os.path.dirname(os.path.dirname(program.python))
        for name, path in mpi4py_build.linked_libraries(program):
            yield from (f"{prefix}/lib/{name}", path)
