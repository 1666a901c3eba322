"""The MPI runtime. Programs use it as ``rte.MPI``, and `api` lists its names.

A package imports only those below it:

    environment             Init, Finalize, sessions, and questions about the job
    checks                  mpi_check
    hooks, io, rma          the hook on each call, for tools; files; windows
    comm                    the classes of communicator, and how one is made from another
    dynamic                 spawning and connecting jobs
    coll, p2p               collectives; buffered, partitioned and generalized requests
    context, datatype       what a communicator consists of; datatypes and reduction operations
    runtime                 what all chapters use: info, attributes, error handlers, the network
    binding                 Cython over the engine: buffers, pickling, requests
    base                    constants, errors, parameters, the connection to the launcher
    engine                  the C library
"""

import sys

_MIGRATION = f"{__name__}.stored_pickles"  # by name, since it lies above every package here
_MOVED = """
    buffering constants engine engine.handle engine.message engine.request engine.status errhandler
    errors generalized group info op session topocomm window window.win
"""


class _MovedModules:
    """The last finder, so it is asked only for a module that does not exist."""

    @staticmethod
    def find_spec(name: str, *_: object) -> object:
        if not (name.startswith("rte.mpi.") and name.removeprefix("rte.mpi.") in _MOVED.split()):
            return None
        return __import__(_MIGRATION, fromlist=["spec_of_moved_module"]).spec_of_moved_module(name)


def _moved(name: str) -> property:
    return property(lambda _: __import__(_MIGRATION, fromlist=["look_up"]).look_up(name))


class _MovedClasses:
    Comm, Datatype = _moved("Comm"), _moved("Datatype")
    Intercomm, Intracomm = _moved("Intercomm"), _moved("Intracomm")


# The ``__getattr__`` of a package that was a module when old pickles were written. A miss must run
# no Python: before 3.13, Cython's imports would drop what a signal handler raised in it.
moved_class = _MovedClasses().__getattribute__

sys.meta_path.append(_MovedModules)  # type: ignore[arg-type]
