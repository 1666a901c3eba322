"""Makes one report of the ranks' reports on one phase of a test, or on one module's collection."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import pytest
from _pytest._code.code import (
    ExceptionChainRepr,
    ReprEntryNative,
    ReprFileLocation,
    ReprTraceback,
)

from rte.launcher.head.wording import numbered
from rte_pytest.interruption import Stall

Key = TypeVar("Key", bound=Hashable)
Report = pytest.TestReport | pytest.CollectReport
Link = tuple[ReprTraceback, ReprFileLocation | None, str | None]  # of an `ExceptionChainRepr`

_ADDRESS = re.compile(r"\b0x[0-9a-f]{8,}\b")
_DOCTEST_END = re.compile(r"(.+):(\d+): (DocTestFailure|UnexpectedException)")
_CAUGHT = "Interrupted: deadlock. The test caught this exception, and went on."
_MOST_MESSAGES = 8  # at one place


@dataclass
class Result:
    """What one rank has to say."""

    rank: int
    outcome: Literal["passed", "failed", "skipped"]
    longrepr: Any
    sections: list[tuple[str, str]]
    wasxfail: str | None
    stall: Stall | None
    has_raised: bool  # a strict xfail that passes has failed without that
    duration: float = 0.0
    properties: list[tuple[str, object]] = field(default_factory=list)

    @classmethod
    def of(cls, rank: int, report: Report, stall: Stall | None, has_raised: bool) -> Result:
        longrepr = report.longrepr
        if longrepr is not None and not isinstance(longrepr, ExceptionChainRepr | tuple):
            longrepr = str(longrepr)
        wasxfail = getattr(report, "wasxfail", None)
        made = cls(rank, report.outcome, longrepr, report.sections, wasxfail, stall, has_raised)
        if isinstance(report, pytest.TestReport):
            if stall and stall.deadlock and report.passed:  # as through a bare `except:`
                made.outcome, made.longrepr, made.wasxfail = "failed", _CAUGHT, None
                made.has_raised = True
            made.duration = report.duration
            made.properties = plain_properties(report)
        return made

    @property
    def is_bystander(self) -> bool:
        return bool(self.stall and self.stall.is_bystander)

    @property
    def is_skip(self) -> bool:
        return self.outcome == "skipped" and self.wasxfail is None

    @property
    def is_error(self) -> bool:
        """It has raised something other than a skip, whether or not that was expected."""
        return self.has_raised and not self.is_skip


def merge_into(report: Report, results: Sequence[Result]) -> None:
    """Every rank gets the same outcome, so all take the same decisions, as on --maxfail."""
    deciding = _deciding(results)
    first = deciding[0]
    report.outcome, report.longrepr = first.outcome, first.longrepr
    vars(report).pop("wasxfail", None)
    if first.wasxfail is not None:
        vars(report)["wasxfail"] = first.wasxfail
    if first.is_skip and len(deciding) < len(results):
        path, line, reason = first.longrepr
        report.longrepr = path, line, f"{reason} (on {_ranks(deciding)})"
    elif first.outcome != "passed" and not first.is_skip:
        report.longrepr = _explain(deciding, results)
    report.sections = _sections(results)
    if isinstance(report, pytest.TestReport):
        report.duration = max(each.duration for each in results)
        known = plain_properties(report)
        recorded = dict.fromkeys(pair for each in results for pair in each.properties)
        report.user_properties += [pair for pair in recorded if pair not in known]


def _deciding(results: Sequence[Result]) -> list[Result]:
    """Return the ranks whose outcome is the test's."""
    own = [each for each in results if not each.is_bystander]
    interrupted = [each for each in results if each.is_bystander and each.has_raised]
    skips = [each for each in own if each.is_skip]
    by_precedence = (
        [each for each in own if each.is_error and each.outcome == "failed"],
        [each for each in own if each.is_error],  # as expected, even if other ranks pass
        skips if interrupted else [],
        interrupted,
        [each for each in results if each.outcome == "failed"],
        [each for each in results if each.outcome == "passed"],
    )
    return next(filter(None, by_precedence), list(results))


def _explain(deciding: Sequence[Result], results: Sequence[Result]) -> ExceptionChainRepr:
    """The result is of pytest's own class, which other plugins can read and xdist can send."""
    chain: list[Link] = []
    for group in _grouped(deciding, _place).values():
        alike, *others = _grouped(group, _message).values()
        chain += [_text(f"On {_ranks(alike)}:"), *_chain(alike[0].longrepr)]
        lines = [f"At the same place on {_ranks(each)}: {_headline(each[0])}" for each in others]
        if rest := [each for more in others[_MOST_MESSAGES:] for each in more]:
            lines[_MOST_MESSAGES:] = [f"At the same place on {_ranks(rest)}: other messages"]
        chain += [_text("\n".join(["", *lines, ""]) if lines else "")]

    first = deciding[0]
    crash = _crash(first)
    notes = ""
    if first.stall and first.stall.deadlock:
        notes = f"Deadlock: no message is on its way to these ranks.\n{first.stall.deadlock}"
        if finished := [each for each in results if not each.stall]:
            notes += f"\nThey wait in vain, as {_ranks(finished)} had finished."
    elif not first.is_bystander:
        bystanders = [each for each in results if each.is_bystander]
        places = _grouped(bystanders, lambda each: each.stall and each.stall.place)
        notes = "\n".join(
            f"Interrupted {_ranks(group)}, "
            + (f"waiting in {place}." if place else "still running after ranks_grace.")
            for place, group in places.items()
        )
    summary = ReprFileLocation(crash.path, crash.lineno, f"{_ranks(deciding)}: {crash.message}")
    return ExceptionChainRepr([*chain, (_text(notes)[0], summary, None)])


def _sections(results: Sequence[Result]) -> list[tuple[str, str]]:
    writers: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        for section in result.sections:
            writers.setdefault(section, []).append(result)
    return [(f"{title} on {_ranks(group)}", text) for (title, text), group in writers.items()]


def _grouped(results: Iterable[Result], key: Callable[[Result], Key]) -> dict[Key, list[Result]]:
    groups: dict[Key, list[Result]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return groups


def _ranks(results: Iterable[Result]) -> str:
    return numbered(each.rank for each in results)


def _place(result: Result) -> tuple[object, ...]:
    """Tracebacks also show arguments, such as ``tmp_path``, which differ between the ranks."""
    if not isinstance(result.longrepr, ExceptionChainRepr):
        return (_ADDRESS.sub("", str(result.longrepr)),)
    entries = [entry for link in result.longrepr.chain for entry in link[0].reprentries]
    places = [*(getattr(entry, "reprfileloc", None) for entry in entries), _crash(result)]
    return tuple((place.path, place.lineno) for place in places if place)


def _message(result: Result) -> str:
    return _ADDRESS.sub("", _crash(result).message)


def _headline(result: Result) -> str:
    return _crash(result).message.partition("\n")[0]


def _crash(result: Result) -> ReprFileLocation:
    if isinstance(result.longrepr, ExceptionChainRepr) and result.longrepr.reprcrash:
        return result.longrepr.reprcrash
    lines = str(result.longrepr).strip().split("\n")
    if doctest := _DOCTEST_END.fullmatch(lines[-1]):
        return ReprFileLocation(doctest[1], int(doctest[2]), doctest[3])
    marked = [line[1:].strip() for line in lines if line.startswith("E ")]
    return ReprFileLocation("", 0, (marked or lines)[0])


def _chain(longrepr: object) -> Sequence[Link]:
    return longrepr.chain if isinstance(longrepr, ExceptionChainRepr) else [_text(str(longrepr))]


def _text(text: str) -> Link:
    entries = [ReprEntryNative([f"{text}\n"])] if text else []
    return ReprTraceback(entries, None, "native"), None, None


def plain_properties(report: pytest.TestReport) -> list[tuple[str, object]]:
    """A test may record any object, also one that cannot be sent to another process."""
    return [
        (name, value if type(value) in (bool, int, float, type(None)) else str(value))
        for name, value in report.user_properties
    ]
