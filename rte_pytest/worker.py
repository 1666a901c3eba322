"""In a job that a plain pytest has started, runs the tests that it asks for."""

from __future__ import annotations

import socket
import sys
from collections.abc import Generator
from multiprocessing.connection import Connection
from typing import Any

import pytest

from rte_pytest import marker
from rte_pytest.collection import Collection
from rte_pytest.ending import Ending
from rte_pytest.merging import plain_properties
from rte_pytest.orders import Done, Run, Start, name_of
from rte_pytest.ranks import Ranks

# The pytest that has started us chooses the tests, and when to stop.
_NOT_OURS_TO_DECIDE = "lf", "stepwise", "stepwise_skip", "stepwise_reset", "maxfail"
_MORE_CASES = (
    "Some cases of this test would never run: the ranks have collected more than pytest itself, "
    "which is a job of one rank. Loop inside the test over what depends on the number of ranks, "
    "or run pytest under mpirun."
)


class Worker:
    def __init__(
        self,
        config: pytest.Config,
        ranks: Ranks,
        address: str,
        collection: Collection,
        ending: Ending,
    ) -> None:
        self._config = config
        self._ranks = ranks
        self._collection = collection
        self._ending = ending
        self._is_awaited = False  # the job ends in order, so its `Remains` are expected
        self._link: Connection[Any, Any] | None = None
        if ranks.rank == 0:
            with socket.socket(socket.AF_UNIX) as link:
                link.settimeout(None)
                link.connect("\0" + address)
                self._link = Connection(link.detach())
        start: Start = self._receive()
        config.args, config.option.basetemp = start.files, start.basetemp
        vars(config.option).update(dict.fromkeys(_NOT_OURS_TO_DECIDE, False))

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        """Other plugins, such as mpi-pytest, see only what may run here, and deselect nothing."""
        ours = [item for item in items if marker.size_for(item) == self._ranks.size]
        items[:] = ours
        yield
        items[:] = ours

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = {name_of(item): item for item in session.items}
        order: Run | None
        while order := self._receive():
            if not (item := items.get(order.test)):
                self._send(Done(self._why_missing()))
            elif max(self._ranks.exchange(marker.count_cases(item))) > order.cases:
                self._send(Done(_MORE_CASES))
            else:
                following = items.get(order.next_test or ())
                self._config.hook.pytest_runtest_protocol(item=item, nextitem=following)
                self._send(Done())
        self._is_awaited = True
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        is_subtest = self._ranks.interruption.is_allowed  # its test's report tells of a failure
        if self._link and not is_subtest:
            config = self._config
            data = config.hook.pytest_report_to_serializable(config=config, report=report)
            self._send(data | {"user_properties": plain_properties(report)})

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if isinstance(excinfo.value, pytest.exit.Exception):
            self._send(Done(exit=(excinfo.value.msg, excinfo.value.returncode)))
            self._is_awaited = True

    def pytest_internalerror(self, excrepr: object) -> None:
        print(excrepr, file=sys.stderr)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._is_awaited:
            self._send(self._ending.remains)
            session.exitstatus = pytest.ExitCode.OK  # or mpirun would report the failures again

    def _why_missing(self) -> str:
        return "\n".join(str(report.longrepr) for report in self._collection.errors) or (
            "The ranks did not collect this test. Its id must be the same in every process, and "
            "its module must not skip itself on the ranks."
        )

    def _receive(self) -> Any:
        return self._ranks.exchange(self._link.recv() if self._link else None)[0]

    def _send(self, message: object) -> None:
        if self._link:
            self._link.send(message)
