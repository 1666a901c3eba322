"""Keeps the ranks from writing over each other: one report, one cache, and a tmp_path for each."""

from __future__ import annotations

import io
import os
import warnings
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from rte_pytest.ranks import Ranks
from rte_pytest.remains import Recorded

_REPORT_FILES = "xmlpath", "htmlpath", "report_log"  # of --junitxml, --html and --report-log


class _Nowhere(io.TextIOBase):
    def write(self, text: str) -> int:
        return len(text)


class Outputs:
    """`reports` is true in the one process whose report the user gets."""

    def __init__(self, config: pytest.Config, ranks: Ranks, reports: bool) -> None:
        self.warnings: dict[Recorded, None] = {}
        self._config = config
        self._ranks = ranks
        self._reports = reports
        self._writer: Any = None
        self._terminal: Any = None
        files = {name: getattr(config.option, name, None) for name in _REPORT_FILES}
        first = ranks.exchange({name: _expanded(path) for name, path in files.items()})[0]
        if not reports:
            config.option.cacheclear = False
            for name, path in files.items():
                if path and _expanded(path) == first[name]:  # a file of the rank's own stays
                    setattr(config.option, name, None)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionstart(self) -> Generator[None, None, None]:
        reporter = self._config.pluginmanager.get_plugin("terminalreporter")
        if reporter and not self._reports:
            self._writer = reporter._tw
            self._terminal = self._writer._file
            self._writer._file = _Nowhere()
        self._divide_basetemp()
        yield

    def pytest_warning_recorded(
        self, warning_message: warnings.WarningMessage, nodeid: str
    ) -> None:
        it = warning_message
        self.warnings[it.category.__name__, str(it.message), it.filename, it.lineno, nodeid] = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_exception_interact(self) -> Generator[None, None, None]:
        with self._showing(self._config.getoption("usepdb", False)):
            yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if not self._reports and hasattr(self._config, "cache"):
            vars(self._config.cache)["set"] = lambda key, value: None

    @contextmanager
    def _showing(self, is_wanted: bool) -> Iterator[None]:
        if not (is_wanted and self._writer):
            yield
            return
        self._writer._file = self._terminal
        try:
            yield
        finally:
            self._terminal.flush()
            self._writer._file = _Nowhere()

    def _divide_basetemp(self) -> None:
        """pytest empties --basetemp, and keeps only the last three directories of its own."""
        factory = getattr(self._config, "_tmp_path_factory", None)
        if not factory:
            return
        own = factory.getbasetemp() if self._ranks.rank == 0 else None, os.uname().nodename
        first, host = self._ranks.exchange(own)[0]
        if self._ranks.rank and (factory._given_basetemp or host == own[1]):
            parent = Path(factory._given_basetemp or str(first))
            parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            factory._given_basetemp = parent / f"rank{self._ranks.rank}"


def _expanded(path: object) -> str:
    return os.path.expandvars(str(path))
