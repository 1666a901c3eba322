"""What the ranks have for the final report, other than the outcomes of tests."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import pytest

from rte_pytest.coverage_data import Measured

Recorded = tuple[str, str, str, int, str]  # a warning's class, text, file and line, and its test


@dataclass(frozen=True)
class Remains:
    coverage: list[Measured | None]
    warnings: list[Recorded]
    errors: list[str]  # after the last test

    def add_to(self, session: pytest.Session) -> None:
        """Coverage is left out, since pytest-cov wants it only from a run that is complete."""
        hook = session.config.hook
        for name, text, file, line, nodeid in self.warnings:
            category = type(name, (Warning,), {})
            message = warnings.WarningMessage(category(text), category, file, line)
            where = {"when": "runtest", "nodeid": nodeid, "location": None}
            hook.pytest_warning_recorded.call_historic(kwargs={"warning_message": message, **where})
        if self.errors:  # only this kind of report needs no test
            report = pytest.CollectReport("", "failed", "\n".join(self.errors), [])
            hook.pytest_collectreport(report=report)
