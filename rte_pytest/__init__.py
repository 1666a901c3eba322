"""rte's plugin for pytest.

Every pytest in the environment loads this module, so it only decides what else to load. It lies
outside the package `rte` so that a run with no MPI imports nothing of that, and works in a project
that has an ``rte.py`` of its own.

- In the ranks of our mpirun, `lockstep` runs each test on all of them, and merges the reports.
- Elsewhere, `jobs` starts an mpirun for the tests that are marked ``ranks``. Its ranks run pytest
  with `lockstep` too, and `worker` takes their orders.

PYTEST_DONT_REWRITE, as in `rte`.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Generator
from importlib import import_module
from pathlib import Path

import pytest

ORDERS_VARIABLE = "RTE_PYTEST_ORDERS"  # in the ranks that `jobs` starts: where it listens
LOCKSTEP = "rte-lockstep"  # the name of that plugin

_ENVIRONMENT = pytest.StashKey[dict[str, str]]()  # as it was before any test changed it
_is_rank_taken = False  # a pytest that a test starts within the process runs alone


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    parser.addini(
        "ranks_grace",
        "Seconds for which the other ranks may go on with a test that has failed on one",
        default="10",
    )
    # pytest would compile every module of our distribution anew, to explain its assertions.
    marked: set[str] = getattr(pluginmanager.rewrite_hook, "_must_rewrite", set())
    marked -= {"rte", "rte_for_mpi4py", "rte_pytest"}


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    global _is_rank_taken
    if _is_rank_taken or not _is_rank():
        return (yield)
    from rte_pytest import lockstep

    _is_rank_taken = True
    try:
        lockstep.install(config)
        return (yield)
    finally:
        _is_rank_taken = False


def _is_rank() -> bool:
    """Tell whether this seems to be one of several pytests under our mpirun, on our runtime."""
    env = os.environ
    if env.get("RTE_MPI") != "rte" or "RTE_REGISTRY" not in env:
        return False
    is_only_program = env.get("OMPI_NUM_APP_CTX") == "1"
    return is_only_program and (env.get("PMI_SIZE") != "1" or ORDERS_VARIABLE in env)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "ranks(n, ...): run the test on n MPI ranks, for each n")
    config.stash[_ENVIRONMENT] = dict(os.environ)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if metafunc.definition.get_closest_marker("ranks"):
        from rte_pytest import marker

        marker.parametrize(metafunc)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not (marked := [item for item in items if item.get_closest_marker("ranks")]):
        return
    from rte_pytest import marker

    if size := marker.size_of_enclosing_job(config):
        marker.skip_other_sizes(marked, size)
    elif not config.pluginmanager.has_plugin("rte-jobs"):
        from rte_pytest import jobs

        config.pluginmanager.register(jobs.Jobs(config, config.stash[_ENVIRONMENT]), "rte-jobs")
    for item in marked:
        marker.size_for(item)  # a wrong marker stops the run before its first test


@pytest.fixture
def shared_tmp_path(tmp_path: Path) -> Path:
    """Rank 0's ``tmp_path``, on every rank of ``MPI.COMM_WORLD``."""
    uses_mpi4py = "RTE_MPI" in os.environ or "mpi4py.MPI" in sys.modules
    world = import_module("mpi4py.MPI" if uses_mpi4py else "rte.MPI").COMM_WORLD
    path: Path = world.bcast(tmp_path)
    if not path.is_dir():
        remedy = "Pass --basetemp with a directory on a file system that the hosts share."
        pytest.fail(f"this rank cannot see {path}, which rank 0 has made. {remedy}", pytrace=False)
    return path
