"""Under a plain pytest, hands each test that is marked ``ranks`` to a job of that size.

A job serves all the tests of its size, so they pay for one start, and share fixtures as usual. Only
a crash starts it again.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from functools import partial
from itertools import pairwise
from typing import Literal

import pytest

from rte_pytest import coverage_data, marker
from rte_pytest.job import Job, JobEnded
from rte_pytest.orders import Done, Run, Start, name_of
from rte_pytest.remains import Remains


class Jobs:
    def __init__(self, config: pytest.Config, env: Mapping[str, str]) -> None:
        self._config = config
        self._env = env
        self._jobs: dict[int, Job] = {}
        self._coverage: list[coverage_data.Measured | None] = []
        self._tests: dict[int, list[pytest.Item]] = {}
        self._following: dict[pytest.Item, pytest.Item] = {}  # the next test of the same size

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for item in session.items:
            if size := marker.size_for(item):
                self._tests.setdefault(size, []).append(item)
        for tests in self._tests.values():
            self._following.update(pairwise(tests))

    @pytest.hookimpl(wrapper=True, trylast=True)  # within pytest-cov's, which then reports
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            result = yield
        finally:
            for size in list(self._jobs):
                self._finish(size, session)
        coverage_data.add(self._config, self._coverage)
        return result

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if not (size := marker.size_for(item)):
            return None
        hook = item.ihook
        if hasattr(hook, "pytest_timeout_cancel_timer"):  # the ranks' timers show where they are
            hook.pytest_timeout_cancel_timer(item=item)
        hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in self._run(item, size):
            hook.pytest_runtest_logreport(report=report)
        # Unmarked tests may have set up fixtures here that end with this one.
        tear_down = partial(item.session._setupstate.teardown_exact, nextitem)
        call = pytest.CallInfo.from_call(tear_down, "teardown", reraise=KeyboardInterrupt)
        if call.excinfo:
            hook.pytest_runtest_logreport(report=pytest.TestReport.from_item_and_call(item, call))
        hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        if item not in self._following and size in self._jobs:
            self._finish(size, item.session)
        return True

    def _run(self, item: pytest.Item, size: int) -> Iterator[pytest.TestReport]:
        config, following = self._config, self._following.get(item)
        phase: Literal["setup", "call", "teardown"] = "setup"
        try:
            job = self._jobs.get(size) or self._start(size)
            next_test = name_of(following) if following else None
            job.send(Run(name_of(item), next_test, marker.count_cases(item)))
            while not isinstance(answer := job.receive(), Done):
                data = {**answer, "nodeid": item.nodeid}
                report = config.hook.pytest_report_from_serializable(config=config, data=data)
                phase = "call" if report.when == "setup" and report.passed else "teardown"
                yield report
            job.echo()
        except JobEnded as ended:
            self._jobs.pop(size).close()
            answer = Done(str(ended))
        except BaseException:  # such as Ctrl-C; the ranks are in the middle of the test
            if size in self._jobs:
                self._jobs.pop(size).close()
            raise
        if answer.exit:
            pytest.exit(*answer.exit)
        if answer.why_not_run:
            report_on = partial(pytest.TestReport, item.nodeid, item.location, {})
            yield report_on("failed", answer.why_not_run, phase)
            if phase != "teardown":
                yield report_on("passed", None, "teardown")

    def _start(self, size: int) -> Job:
        job = self._jobs[size] = Job(self._config, size, self._env)
        files = dict.fromkeys(str(item.path) for item in self._tests[size])
        factory = getattr(self._config, "_tmp_path_factory", None)
        job.send(Start(list(files), factory and str(factory.mktemp(f"{size}ranks-"))))
        return job

    def _finish(self, size: int, session: pytest.Session) -> None:
        with closing(self._jobs.pop(size)) as job:
            try:
                job.send(None)
                remains: Remains = job.receive()
                # We have given those of the collection ourselves.
                remains.warnings[:] = [each for each in remains.warnings if each[-1]]
                remains.add_to(session)
                self._coverage += remains.coverage
                job.finish()
            except JobEnded as ended:
                Remains([], [], [f"The job of size {size} failed as it ended:\n{ended}"]).add_to(
                    session
                )
