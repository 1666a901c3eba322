"""Ends the test run on all ranks together, whichever ends it first. Rank 0 gives the status."""

from __future__ import annotations

import atexit
import os
import signal
import sys
import traceback
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import NoReturn

import pytest

from rte_pytest import coverage_data
from rte_pytest.outputs import Outputs
from rte_pytest.ranks import Ranks
from rte_pytest.remains import Remains

_TERMINATED = "the job was ended, for the reason that mpirun gives"


class Ending:
    def __init__(
        self, config: pytest.Config, ranks: Ranks, grace: float, outputs: Outputs, reports: bool
    ) -> None:
        self.remains = Remains([], [], [])
        self._config = config
        self._ranks = ranks
        self._grace = grace
        self._outputs = outputs
        self._reports = reports
        self._is_terminated = False

    def pytest_sessionstart(self) -> None:
        if self._reports and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._on_sigterm)
            self._config.add_cleanup(self._restore_sigterm)
            os.register_at_fork(after_in_child=self._restore_sigterm)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        with self._leaving_on_error(session):
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)  # within pytest-cov's, which then reports
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        with self._leaving_on_error(session):
            result = yield
            self._ranks.leave("it has run all its tests", None)
        self._conclude(session)
        coverage_data.add(self._config, self.remains.coverage)
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        try:
            return (yield)
        except pytest.exit.Exception:
            if self._is_terminated:  # or --junitxml would show no failure
                for when, outcome in ("call", "failed"), ("teardown", "passed"):
                    text = _TERMINATED if outcome == "failed" else None
                    report = pytest.TestReport(item.nodeid, item.location, {}, outcome, text, when)  # type: ignore[arg-type]
                    item.ihook.pytest_runtest_logreport(report=report)
            raise

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        yield
        if not self._ranks.is_cut_off:
            sys.stdout.flush()
            # A hook, such as a check for leaks, may have set it on any rank.
            if status := next(filter(None, self._ranks.exchange(session.exitstatus)), None):
                session.exitstatus = status
                # That exit ends the job, and another rank's `coverage run` has yet to save.
                atexit.register(self._ranks.exchange, None)
            if self._ranks.rank:  # or mpirun would blame the rank that happens to exit first
                session.exitstatus = pytest.ExitCode.OK
        self._ranks.interruption.close()

    @contextmanager
    def _leaving_on_error(self, session: pytest.Session) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if self._is_terminated:
                session._setupstate.stack.clear()  # a teardown would wait for ranks that are gone
            if self._is_terminated or type(error) is KeyboardInterrupt:
                self._ranks.is_cut_off = True
                raise
            self._ranks.interruption.report_failure(self._grace)
            self._ranks.leave(*_reason_and_status(error))
            self._conclude(session)
            raise

    def _conclude(self, session: pytest.Session) -> None:
        errors = []
        try:
            with self._ranks.interruption.allowed():
                session._setupstate.teardown_exact(None)  # any that an early end has left
        except (Exception, pytest.fail.Exception, BaseExceptionGroup) as error:
            errors.append(f"on rank {self._ranks.rank}, the last teardown raised {error!r}")
            self._ranks.interruption.report_failure(self._grace)
        measured = None if self._reports else coverage_data.take(self._config)
        gathered = self._ranks.exchange((measured, list(self._outputs.warnings), errors))
        recorded = dict.fromkeys(each for _, recorded, _ in gathered for each in recorded)
        self.remains = Remains(
            [measured for measured, _, _ in gathered],
            [each for each in recorded if not (self._reports and each in self._outputs.warnings)],
            [error for _, _, errors in gathered for error in errors],
        )
        if self._reports:
            self.remains.add_to(session)

    def _on_sigterm(self, *_: object) -> NoReturn:
        """After a rank's crash, the tests so far still get their report."""
        self._is_terminated = True
        self._restore_sigterm()
        pytest.exit(_TERMINATED, pytest.ExitCode.INTERRUPTED)

    def _restore_sigterm(self) -> None:
        if signal.getsignal(signal.SIGTERM) == self._on_sigterm:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _reason_and_status(error: BaseException) -> tuple[str, int | None]:
    if isinstance(error, pytest.exit.Exception):
        return error.msg, error.returncode
    if isinstance(error, pytest.Session.Failed):
        return str(error), pytest.ExitCode.TESTS_FAILED
    if isinstance(error, pytest.Session.Interrupted):
        return str(error), pytest.ExitCode.INTERRUPTED
    if isinstance(error, pytest.UsageError):
        return str(error), pytest.ExitCode.USAGE_ERROR
    return "".join(traceback.format_exception(error)), pytest.ExitCode.INTERNAL_ERROR
