"""Makes the ranks agree on the list of tests, and on the errors in collecting them."""

from __future__ import annotations

from collections.abc import Generator, Sequence

import pytest

from rte.launcher.head.wording import numbered
from rte_pytest import merging
from rte_pytest.merging import Result
from rte_pytest.pairing import pair
from rte_pytest.ranks import Ranks

_MOST_NAMED = 10


class Collection:
    def __init__(self, ranks: Ranks, grace: float) -> None:
        self.errors: list[pytest.CollectReport] = []  # of all ranks, once they have agreed
        self._ranks = ranks
        self._grace = grace
        self._failed: dict[str, tuple[pytest.CollectReport, Result]] = {}

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self,
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """A module may call MPI as it is imported."""
        interruption = self._ranks.interruption
        with interruption.allowed():
            report = yield
        result = Result.of(self._ranks.rank, report, interruption.take_stall(), has_raised=True)
        if report.failed:
            self._failed[report.nodeid] = report, result
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        yield
        self._share_errors(config)
        own = [item.nodeid for item in items]
        wanted = self._ranks.exchange(own if self._ranks.rank == 0 else [])[0]
        # These choose by the cache, which only rank 0 writes.
        is_selection = config.getoption("lf", False) or config.getoption("stepwise", False)
        partners, extra = pair(wanted, own, is_selection)
        missing = [name for name in wanted if name not in partners]
        differences = self._ranks.exchange((missing, extra))
        lacking = {name for missing, _ in differences for name in missing}
        items[:] = [items[partners[name]] for name in wanted if name not in lacking]
        if any(map(any, differences)) and not self.errors:
            self._add_error(config, pytest.CollectReport("", "failed", _explain(differences), []))

    def _share_errors(self, config: pytest.Config) -> None:
        own = {name: result for name, (_, result) in self._failed.items()}
        if not all(result.is_bystander for result in own.values()):
            self._ranks.interruption.report_failure(self._grace)
        by_rank = self._ranks.exchange(own)
        for name in dict.fromkeys(name for failed in by_rank for name in failed):
            is_known = name in self._failed
            report = (
                self._failed[name][0] if is_known else pytest.CollectReport(name, "failed", "", [])
            )
            merging.merge_into(report, [failed[name] for failed in by_rank if name in failed])
            if is_known:
                self.errors.append(report)
            else:
                self._add_error(config, report)
        if self.errors:
            self._ranks.recover()

    def _add_error(self, config: pytest.Config, report: pytest.CollectReport) -> None:
        self.errors.append(report)
        config.hook.pytest_collectreport(report=report)


def _explain(differences: Sequence[tuple[list[str], list[str]]]) -> str:
    ranks: dict[str, list[int]] = {}
    for rank, (missing, extra) in enumerate(differences):
        for name in missing:
            ranks.setdefault(f"{name} is missing on", []).append(rank)
        for name in extra:
            ranks.setdefault(f"{name} is only on", []).append(rank)
    lines = [f"  {phrase} {numbered(group)}" for phrase, group in ranks.items()]
    if rest := lines[_MOST_NAMED:]:
        lines[_MOST_NAMED:] = [f"  and {len(rest)} more"]
    remedy = "Define each test on all ranks, and use pytest.mark.skipif to leave a rank out."
    return "\n".join(["The ranks have collected different tests:", *lines, remedy])
