"""The few lines that ``--profile`` prints."""

import textwrap
from collections.abc import Iterator

from rte.base.text import counted
from rte.report import figures, functions
from rte.report.analysis import Analysis
from rte.report.charges import greatest, summed
from rte.report.figures import percent
from rte.report.findings import remarks
from rte.report.ledger import Line

_MOST_FINDINGS = _MOST_LINES = _MOST_FUNCTIONS = 3
_WIDTH = 100


def summarise(analysis: Analysis) -> str:
    lines = [*_totals(analysis), "", *_findings(analysis), *_waits(analysis), *_functions(analysis)]
    if notes := list(analysis.notes()):
        lines += ["", *(f"  {note}" for note in notes)]
    return "\n".join(map(_printable, lines))


def awaited(line: Line) -> str:
    """Say whom a line waits for: one rank, or each rank's neighbour, or none in particular."""
    waits = line.waits.items()
    by_rank = summed((rank, seconds) for (_, rank), seconds in waits)
    by_step = summed((rank - waiter, seconds) for (waiter, rank), seconds in waits)
    rank = greatest(by_rank)
    if by_rank[rank] >= 0.9 * line.waiting:
        return figures.ranks([rank])
    for step, neighbour in ((-1, "the rank before"), (1, "the rank after")):
        if len(by_rank) > 2 and by_step.get(step, 0) >= 0.7 * line.waiting:
            return neighbour
    if by_rank[rank] >= 0.6 * line.waiting:
        return f"mostly {figures.ranks([rank])}"
    return "various ranks"


def _totals(analysis: Analysis) -> Iterator[str]:
    shares, (busiest, excess) = analysis.shares, analysis.imbalance
    size = len(analysis.trace.ranks)
    yield f"Profile of {counted(size, 'rank')} over {figures.duration(analysis.seconds)}"
    yield (
        f"  computing {percent(shares.computing)}, in MPI "
        f"{percent(shares.waiting + shares.working)} (waiting for other ranks "
        f"{percent(shares.waiting)}, communicating {percent(shares.working)})"
    )
    if analysis.queued_share:
        yield f"  waiting for a core {percent(analysis.queued_share)} (part of the above)"
    if size > 1:
        yield f"  load imbalance {percent(excess)} (rank {busiest}'s computing over the mean)"


def _findings(analysis: Analysis) -> Iterator[str]:
    if not analysis.findings:
        yield f"  {analysis.verdict}"
    for number, finding in enumerate(analysis.findings[:_MOST_FINDINGS], 1):
        yield f"  {number}. {finding.headline}: {percent(finding.share)} of the run"
        for text in (finding.evidence, finding.remedy):
            yield from (f"     {row}" for row in textwrap.wrap(text, _WIDTH - 5))


def _waits(analysis: Analysis) -> Iterator[str]:
    lines = sorted(analysis.ledger.lines.values(), key=lambda line: -line.waiting)[:_MOST_LINES]
    rows = [
        (percent(share), figures.call(line.site).removeprefix("the "), f"for {awaited(line)}")
        for line in lines
        if (share := analysis.share(line.waiting)) >= 0.01
    ]
    yield from _table("Lines that wait longest:", rows)


def _functions(analysis: Analysis) -> Iterator[str]:
    rows = [
        (percent(share), figures.line(each.frame), ", ".join(remarks(each)))
        for each in functions.busiest(analysis.activity)[:_MOST_FUNCTIONS]
        if (share := each.seconds / analysis.seconds) >= 0.01
    ]
    yield from _table("Functions that compute longest:", rows)


def _table(title: str, rows: list[tuple[str, str, str]]) -> Iterator[str]:
    if rows:
        yield from ("", f"  {title}")
        width = max(len(where) for _, where, _ in rows)
        yield from (
            f"  {share:>5}  {where:<{width}}  {more}".rstrip() for share, where, more in rows
        )


def _printable(line: str) -> str:
    """A file's name must not steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
