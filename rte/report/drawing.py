"""The numbers that the page's script draws: the timeline, the flame graph and the matrices.

They travel as columns of whole numbers in float64. Times are nanoseconds, most of them differences
from the one before. With the bytes of equal significance side by side, most of a column is runs of
zeros, so a million events deflate to a few megabytes. columns.js undoes this.
"""

import zlib
from array import array
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import sub

from rte.report import figures
from rte.report.analysis import Analysis
from rte.report.causes import UNKNOWN
from rte.report.flames import call_tree
from rte.report.lanes import Lane
from rte.report.trace.model import Call, Message, Site

_Cells = Mapping[tuple[int, int], float]
_Table = dict[str, str]


def drawing(analysis: Analysis) -> dict[str, object]:
    trace, span = analysis.trace, analysis.span
    regions = [region for rank in trace.ranks for region in rank.regions]
    if span.sampled:  # most have lost one of their ends
        regions = []
    sites = [*analysis.ledger.lines, *{region.site for region in regions}]
    numbers = {site: number for number, site in enumerate(sites)}
    rows = {lane.rank: len(lane.calls) for lane in analysis.lanes}
    return {
        "hosts": [rank.host for rank in trace.ranks],
        "rows": [rows.get(rank.number) for rank in trace.ranks],
        "windows": [(start, end, span.at(start), span.at(end)) for start, end in span.windows],
        "sites": [(site.name, figures.place(site)) for site in sites],
        "stays": _stays(analysis.lanes, numbers),
        "regions": _regions(regions, numbers),
        "messages": _messages(trace.messages),
        "matrices": {name: _matrix(cells) for name, cells in _matrices(analysis).items() if cells},
        "flames": _flames(analysis),
    }


def _flames(analysis: Analysis) -> dict[str, object] | None:
    """The graph opens on the late ranks, or else on the one that computes longest."""
    if not (nodes := call_tree(analysis.activity, analysis.seconds)):
        return None
    late = next((each.ranks for each in analysis.findings if each.kind in ("slow", "alone")), ())
    busiest = analysis.imbalance[:1]
    return {
        "nodes": [(*node.label, node.parent) for node in nodes],
        "late": late or busiest,
        "lateName": f"{figures.ranks(late or busiest)} ({'late' if late else 'busiest'})",
        "times": _packed(
            node=[index for index, node in enumerate(nodes) for _ in node.seconds],
            rank=[rank for node in nodes for rank in node.seconds],
            value=_nanoseconds(time for node in nodes for time in node.seconds.values()),
        ),
    }


def _stays(lanes: Sequence[Lane], numbers: Mapping[Site, int]) -> _Table:
    calls = [call for lane in lanes for call in lane.calls]
    starts = _nanoseconds(time for lane in lanes for time in lane.starts)
    released = _nanoseconds(time for lane in lanes for time in lane.released)
    ends = _nanoseconds(time for lane in lanes for time in lane.ends)
    return _packed(
        computing=map(sub, starts, [0, *ends]),
        waiting=map(sub, released, starts),
        working=map(sub, ends, released),
        site=[numbers[call.site] for call in calls],
        bytes=[call.sent if call.sent > call.received else call.received for call in calls],
        awaited=[cause[1] if cause else UNKNOWN for lane in lanes for cause in lane.causes],
    )


def _regions(regions: Sequence[Call], numbers: Mapping[Site, int]) -> _Table:
    return _packed(
        **_intervals([each.start for each in regions], [each.end for each in regions]),
        rank=[region.rank for region in regions],
        site=[numbers[region.site] for region in regions],
    )


def _messages(messages: Sequence[Message]) -> _Table:
    return _packed(
        **_intervals([each.sent_at for each in messages], [each.received_at for each in messages]),
        source=[message.source for message in messages],
        dest=[message.dest for message in messages],
        internal=[message.internal for message in messages],
    )


def _matrices(analysis: Analysis) -> dict[str, _Cells]:
    names = ("bytes", "messages", "internal", "waiting")
    cells: dict[str, dict[tuple[int, int], float]] = {name: defaultdict(float) for name in names}
    sizes, counts, internal, waiting = cells.values()
    for message in analysis.trace.messages + analysis.trace.unreceived:
        pair, weight = (message.source, message.dest), analysis.span.weight(message.sent_at)
        if message.internal:
            internal[pair] += weight * message.size
        else:
            sizes[pair] += weight * message.size
            counts[pair] += weight
    for line in analysis.ledger.lines.values():
        for pair, seconds in line.waits.items():
            if UNKNOWN not in pair:
                waiting[pair] += 1e9 * seconds
    return dict(cells)


def _matrix(cells: _Cells) -> _Table:
    return _packed(
        row=[row for row, _ in cells],
        column=[column for _, column in cells],
        value=map(round, cells.values()),
    )


def _intervals(starts: Iterable[float], ends: Iterable[float]) -> dict[str, Iterable[int]]:
    begun, ended = _nanoseconds(starts), _nanoseconds(ends)
    return {"step": map(sub, begun, [0, *begun]), "length": map(sub, ended, begun)}


def _nanoseconds(times: Iterable[float]) -> list[int]:
    return [int(time * 1e9 + 0.5) for time in times]


def _packed(**columns: Iterable[int]) -> _Table:
    table = {}
    for name, values in columns.items():
        raw = array("d", list(values)).tobytes()
        planes = b"".join(raw[byte::8] for byte in range(8))
        table[name] = b64encode(zlib.compress(planes, 1)).decode()
    return table
