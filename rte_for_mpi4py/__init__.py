"""What every Python of the environment runs as it starts, through ``rte-job.pth``.

It is a module because a line of a .pth file is compiled anew at each start. It is outside the
package `rte`, whose name a program may use for a module of its own. It imports nothing new.

PYTEST_DONT_REWRITE: pytest would otherwise warn that this was imported before it.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec


class Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != "mpi4py.MPI":
            return None
        from rte_for_mpi4py import takeover

        return takeover.find_spec()


def _restore_sitecustomize() -> None:
    """A wrapper may have replaced PYTHONPATH, and ``python -E`` ignores it."""
    if not any(entry.endswith("/rte/agent/startup") for entry in sys.path):
        sys.path.insert(0, __import__("rte").__path__[0] + "/agent/startup")


_is_rank = "RTE_MPI" in os.environ
if _is_rank or "RTE_CODE_ROOT" in os.environ:
    _restore_sitecustomize()
if not _is_rank:
    sys.meta_path.insert(0, Finder)
