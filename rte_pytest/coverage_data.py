"""Carries the ranks' coverage to the pytest that reports it. The hosts need not share files."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pytest


@dataclass(frozen=True)
class Measured:
    directory: str  # in which that pytest began; --ship gives each host another
    data: bytes


def take(config: pytest.Config) -> Measured | None:
    """End pytest-cov's work in this process, which then writes no file and no report."""
    if not (controller := _controller(config)):
        return None
    plugin: Any = config.pluginmanager.get_plugin("_cov")
    plugin.cov_controller, plugin.options.cov_report, plugin.options.cov_fail_under = None, {}, None
    coverage = controller.cov
    coverage.stop()
    _expect_no_data(coverage)
    data = coverage.get_data()
    measured = Measured(controller.topdir, data.dumps())
    data.erase()
    return measured


def add(config: pytest.Config, others: Iterable[Measured | None]) -> None:
    """Write them as a parallel data file, which pytest-cov combines with its own."""
    if not (controller := _controller(config)):
        return
    from coverage import CoverageData

    _expect_no_data(controller.cov)
    here = controller.topdir
    path = os.path.join(here, controller.cov.config.data_file)
    total = CoverageData(path, suffix=f"ranks.{os.urandom(8).hex()}")
    for measured in filter(None, others):

        def moved(file: str, there: str = measured.directory) -> str:
            return f"{here}{file.removeprefix(there)}" if file.startswith(f"{there}/") else file

        data = CoverageData(no_disk=True)
        data.loads(measured.data)
        total.update(data, map_path=moved)
    total.write()


def _controller(config: pytest.Config) -> Any:
    return getattr(config.pluginmanager.get_plugin("_cov"), "cov_controller", None)


def _expect_no_data(coverage: Any) -> None:
    """Some code runs only in other processes. pytest-cov does the same for xdist."""
    coverage._warn_no_data = coverage._warn_unimported_source = False
