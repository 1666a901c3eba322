"""Runs each test on all ranks together.

The ranks meet after a test's setup, its call and its teardown, and each replaces its own report by
the merged one. So the rest of pytest, and other plugins, see one test with one outcome.
"""

from __future__ import annotations

import math
import os
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import pytest

from rte_pytest import LOCKSTEP, ORDERS_VARIABLE, marker, merging, unittests
from rte_pytest.collection import Collection
from rte_pytest.ending import Ending
from rte_pytest.merging import Result
from rte_pytest.outputs import Outputs
from rte_pytest.ranks import Ranks, is_alone, join


def install(config: pytest.Config) -> None:
    if not (ranks := join()):
        if is_alone():
            config.stash[marker.IS_ALONE] = True
        return
    address = os.environ.pop(ORDERS_VARIABLE, None)
    _turn_off_xdist(config, may_object=ranks.rank == 0 and not address)
    grace = _grace(config)
    reports = ranks.rank == 0 and not address
    outputs, collection = Outputs(config, ranks, reports), Collection(ranks, grace)
    ending = Ending(config, ranks, grace, outputs, reports)
    config.pluginmanager.register(Lockstep(ranks, grace), LOCKSTEP)
    for plugin in outputs, collection, ending:
        config.pluginmanager.register(plugin)
    if address:
        from rte_pytest.worker import Worker

        config.pluginmanager.register(Worker(config, ranks, address, collection, ending))
    ranks.interruption.listen()


def _turn_off_xdist(config: pytest.Config, may_object: bool) -> None:
    option = config.option
    if getattr(option, "numprocesses", None) or getattr(option, "tx", None):
        if may_object:
            raise pytest.UsageError(
                "pytest-xdist cannot run under mpirun, since all ranks must run each test "
                "together. Pass -n 0 to pytest, or drop mpirun and mark the tests with "
                "@pytest.mark.ranks(N)."
            )
        option.numprocesses = 0


def _grace(config: pytest.Config) -> float:
    with suppress(TypeError, ValueError):
        if 0 < (seconds := float(config.getini("ranks_grace"))) < math.inf:
            return seconds
    raise pytest.UsageError('ranks_grace must be a positive number of seconds, such as "10".')


class Lockstep:
    def __init__(self, ranks: Ranks, grace: float) -> None:
        self.ranks = ranks
        self._grace = grace
        self._skip: BaseException | None = None  # of this rank alone, in the setup
        self._failed_subtests: list[Result] = []
        self._fixtures: list[tuple[str, str]] = []  # what the phase has set up, with each scope
        self._stale_scopes: set[str] = set()  # their fixtures may differ between the ranks

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        self._skip = None
        with self.ranks.interruption.allowed():
            _tear_down_until(item.session, item)  # a worker is not always told what comes next
            yield

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        __tracebackhide__ = True
        if self._skip:
            raise self._skip
        with self.ranks.interruption.allowed():
            yield

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        stale, self._stale_scopes = self._stale_scopes, set()
        with self.ranks.interruption.allowed():
            try:
                yield
            finally:
                if stale:
                    _tear_down_until(item.session, None if "session" in stale else item.session)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object]
    ) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if fixturedef.scope == "function":
            return (yield)
        self._fixtures.append((f"{fixturedef.argname} begins", fixturedef.scope))
        try:
            return (yield)
        except BaseException as error:  # which pytest keeps, and raises for each later test
            outcome = f"{fixturedef.argname} raises {type(error).__name__}"
            self._fixtures.append((outcome, fixturedef.scope))
            raise

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """A subtest reports in the middle of its test, and perhaps on one rank only."""
        interruption = self.ranks.interruption
        if report.failed and interruption.is_allowed:
            result = Result.of(self.ranks.rank, report, interruption.take_stall(), has_raised=True)
            self._failed_subtests.append(result)
            if not result.is_bystander:
                interruption.report_failure(self._grace)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        interruption = self.ranks.interruption
        if interruption.is_allowed:  # it is a subtest's
            return report
        stall = unittests.stall_of(item, call, interruption.take_stall())
        has_raised = bool(call.excinfo) and not unittests.is_unexpected_success(item, call)
        own = Result.of(self.ranks.rank, report, stall, has_raised)
        if own.is_error and not own.is_bystander:
            interruption.report_failure(self._grace)
        told = [own, *self._failed_subtests], self._fixtures
        self._failed_subtests, self._fixtures = [], []
        gathered = self.ranks.exchange(told)
        results = [result for results, _ in gathered for result in results]
        merging.merge_into(report, results)
        self._recover(results, [fixtures for _, fixtures in gathered], call.when)
        if call.when == "setup" and call.excinfo and report.passed:
            self._skip = call.excinfo.value
        if report.passed or (own.is_bystander and not (own.stall and own.stall.deadlock)):
            call.excinfo = None  # or --pdb would stop here
        return report

    def _recover(
        self, results: list[Result], fixtures: list[list[tuple[str, str]]], when: str
    ) -> None:
        was_interrupted = any(each.stall for each in results)
        have_parted = len({str(each.longrepr) for each in results}) > 1
        if was_interrupted or have_parted or any(each.is_error for each in results):
            self.ranks.recover()
        if was_interrupted and when != "teardown":
            self._stale_scopes.add("module")  # a window or a request may have been left half done
        everywhere = set(fixtures[0]).intersection(*fixtures)
        for event, scope in set().union(*fixtures):
            if (event, scope) not in everywhere or event.endswith(" Interrupted"):
                self._stale_scopes.add(scope)


def _tear_down_until(session: pytest.Session, kept: Any) -> None:
    """Tear down the fixtures of all but this node and its parents."""
    __tracebackhide__ = True
    session._setupstate.teardown_exact(kept)
