"""Runs first in every Python process of a job, because its directory is on PYTHONPATH.

It may find itself in any Python 3, with or without rte, so it is kept small and plain.
"""

import os
import sys

_HERE = os.path.dirname(__file__)


class _NoRuntime:
    """Keeps a Python that cannot load our runtime from running as N worlds of one."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "rte" or (name == "mpi4py" and os.environ.get("RTE_MPI") == "rte"):
            raise ImportError(
                sys.executable + " is another version of Python than mpirun's, and has no rte. "
                "Install rte for it, or pass --mpi system to use its own mpi4py."
            )


def _import_rte() -> bool:
    """Take mpirun's own copy wherever its compiled engine fits."""
    path = sys.path[:]
    if os.environ.get("RTE_PYTHON_TAG") == sys.implementation.cache_tag + sys.abiflags:
        sys.path.insert(0, os.path.normpath(os.path.join(_HERE, "..", "..", "..")))
    try:
        __import__("rte.agent")
    except ImportError:
        return False
    finally:
        sys.path[:] = path
    return True


def _run_the_users_own() -> None:
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


def _start() -> None:
    is_queued = "RTE_CODE_ROOT" in os.environ
    if is_queued:
        __import__("rte_captured_code")
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    if is_queued and "RTE_MPI" not in os.environ:  # a batch script started it, without mpirun
        _run_the_users_own()
        return
    if not _import_rte():
        sys.meta_path.insert(0, _NoRuntime)
        _run_the_users_own()
        return

    from rte.agent import agent, compat

    if os.environ.get("RTE_MPI") == "rte":
        compat.install()
        if "RTE_REGISTRY" in os.environ:  # `subprocess` would close it, so children use PMI_PORT
            os.environ.pop("PMI_FD", None)
    if "RTE_FORK_SERVER" in os.environ:
        from rte.agent import fork_server

        fork_server.serve(*map(int, os.environ.pop("RTE_FORK_SERVER").split()))
    try:
        _run_the_users_own()
    finally:
        agent.install()


_start()
