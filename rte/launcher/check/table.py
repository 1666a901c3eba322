"""Lay out the reports of ``rte check`` for a person."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Sequence

from rte.base.text import aligned
from rte.launcher.check.examine import Problem, Report
from rte.launcher.pls.failure import listed

HEADINGS = (
    *("HOST", "ACCESS", "PYTHON", "RTE", "CORES", "LOAD", "DIRECTORY"),
    *("REACHES", "FABRIC", "MEMLOCK", "PACKAGES"),
)


def render(reports: Sequence[Report]) -> str:
    rows: list[tuple[str, ...]] = [HEADINGS, *map(_row, reports)]
    if any(report.gpu_models or report.gpu_driver for report in reports):
        rows = [
            (*row, gpus) for row, gpus in zip(rows, ["GPUS", *map(_gpus, reports)], strict=True)
        ]
    lines = aligned(rows)

    hosts_by_problem: dict[Problem, list[str]] = {}
    hosts_by_reason: dict[str, list[str]] = {}
    for report in reports:
        if report.why_tcp:
            hosts_by_reason.setdefault(report.why_tcp, []).append(report.host)
        for problem in report.problems:
            hosts_by_problem.setdefault(problem, []).append(report.host)
    lines.append("")
    lines += (f"{listed(hosts)} will use TCP: {why}." for why, hosts in hosts_by_reason.items())
    for problem, hosts in hosts_by_problem.items():
        cause, *printed = problem.problem.split("\n")
        lines.append(f"{listed(hosts)}: {cause}.")
        lines.append(textwrap.indent("\n".join([*printed, problem.fix]), "  "))
    if not hosts_by_problem:
        lines.append("No problems found.")
    return "\n".join(lines)


def _gpus(report: Report) -> str:
    parts = [f"{count} x {model}" for model, count in Counter(report.gpu_models).items()] or ["-"]
    return ", ".join([*parts, f"driver {report.gpu_driver}"] if report.gpu_driver else parts)


def _row(report: Report) -> tuple[str, ...]:
    if report.python is None:
        return (report.host, report.access, *"-" * (len(HEADINGS) - 2))
    rte = report.rte or "none"
    tried = (report.reached or 0) + len(report.unreachable or ())
    packages = [
        f"{name} {'missing' if version is None else version}".strip()
        for name, version in (report.packages or {}).items()
    ]
    return (
        report.host,
        report.access,
        report.python,
        f"{rte}; ours is shipped" if report.rte_shipped else rte,
        str(report.cores),
        f"{report.load:.2f}",
        "ok" if report.has_directory else "missing",
        f"{report.reached} of {tried}" if tried else "-",
        _fabric(report),
        "unlimited" if report.locked_memory == -1 else f"{(report.locked_memory or 0) // 1024} KiB",
        ", ".join(packages) or "-",
    )


def _fabric(report: Report) -> str:
    tried = (report.fabric_reached or 0) + len(report.fabric_unreachable or ())
    reach = f", reaches {report.fabric_reached} of {tried}" if tried else ""
    return f"{report.fabric or 'none'}{reach}"
