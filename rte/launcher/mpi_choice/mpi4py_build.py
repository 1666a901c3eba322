"""Whether the installed mpi4py can run on the MPI that a library links."""

from __future__ import annotations

import os

from rte.base import elf
from rte.launcher.mpi_choice import search
from rte.launcher.mpi_choice.files import names_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rte.launcher.mpi_choice.program import Program


def shared_library(program: Program, libraries: elf.Libraries) -> str | None:
    """Return the one of `libraries` that mpi4py links too, or None. With none, any MPI will do.

    A wheel has an extension for each family of MPIs. Once a library is loaded, its name is enough.
    """
    linked = linked_libraries(program)
    for our_name, our_path in linked:
        for name, path in libraries:
            if name == our_name or (path and our_path and os.path.samefile(path, our_path)):
                return path or name
    return "" if linked and not libraries else None


def linked_libraries(program: Program) -> elf.Libraries:
    loader = elf.Loader(program.env, program.python)
    return tuple(
        library
        for directory in search.finder_of(program).locate("mpi4py")[1]
        for name in names_in(directory)
        if name.startswith("MPI.") and name.endswith(".so")
        for library in loader.mpi_libraries(f"{directory}/{name}")[:1]
    )
