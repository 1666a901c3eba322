"""``--mpi auto``: whether a job's mpi4py is rte's runtime, or the C MPI that its libraries link.

The programs are read and never run. Every launch comes here, so all but `commands` and `program`
are imported only when needed. A library that reading misses gets our C library in the rank.
"""

from __future__ import annotations

import os

from rte.launcher.mpi_choice import commands
from rte.launcher.mpi_choice.program import is_plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rte.base.model import App, JobSpec

_PARENT_VARIABLE = "RTE_PARENT_PORT"  # a process outside any job has spawned this one


def resolve(spec: JobSpec) -> JobSpec:
    """Return the job with another `mpi` than "auto" if its programs call for one."""
    if spec.pmi == "none":
        spec = spec.replace(apps=tuple(_with(app, RTE_ALLOW_SECOND_MPI="1") for app in spec.apps))
    if spec.mpi != "auto" or spec.pmi == "none":
        return spec
    programs = [program for app in spec.apps for program in commands.python_programs(app)]
    if len(programs) < len(spec.apps) and any(map(_was_built_for_rte, spec.apps)):
        return spec.replace(mpi="rte")
    if not spec.preload and all(map(is_plain, programs)):
        return spec

    from rte.launcher.mpi_choice.program_walk import findings_of
    from rte.launcher.mpi_choice.walk import NEEDS_RTE

    found = [(each, finding) for each in programs for finding in findings_of(each, spec.preload)]
    if not found or any(kind == NEEDS_RTE for _, (kind, _, _) in found):
        return spec
    if any(_PARENT_VARIABLE in app.env for app in spec.apps):
        return spec

    from rte.launcher.mpi_choice import mpi4py_build

    for program, (_, module, libraries) in sorted(found, key=lambda each: not each[1][2]):
        if (library := mpi4py_build.shared_library(program, libraries)) is not None:
            return _on_system(spec, module, library)
    return spec


def _was_built_for_rte(app: App) -> bool:
    """``rte cc`` leads a program to a library that another host may have elsewhere."""
    if not os.path.isfile(program := os.path.join(app.wdir or "", app.argv[0])):
        return False
    from rte.base import elf, libmpi

    return any(map(libmpi.is_ours, elf.search_path(program)))


def _on_system(spec: JobSpec, module: str, library: str) -> JobSpec:
    reason = f"links {library}" if library else "hands MPI handles to C"
    notice = f"using the system's MPI, since {module} {reason}. --mpi rte or system overrides this."
    apps = tuple(_with_library(app, library) for app in spec.apps) if library else spec.apps
    return spec.replace(mpi="system", apps=apps, notices=(*spec.notices, notice))


def _with_library(app: App, library: str) -> App:
    """mpi4py's wheel takes the first MPI that it finds, and a host may have several."""
    if "MPI4PY_LIBMPI" in commands.environment_of(app):
        return app
    places = f"{library}:{os.path.basename(library)}"  # another host may have it elsewhere
    return _with(app, MPI4PY_LIBMPI=places)


def _with(app: App, **variables: str) -> App:
    return app.replace(env={**app.env, **variables})
