"""Keeps a bounded sample of a job's records, however long it runs.

The run so far is cut into up to 64 equal periods, which double as it goes on. Of each period a
window at its start is kept, the same on every rank, so that calls and messages there still have
their partners. A period with few records is kept whole; a busy one's window is narrow. Windows
only ever shrink or join, so nothing that was dropped is needed again.
"""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from tempfile import SpooledTemporaryFile

from rte.protocol.trace_format import (
    BEGIN,
    END,
    HEADER,
    RECORD,
    TEXT,
    filled,
    rank_file,
    stacks_file,
)
from rte.report.span import Period

_PERIODS = 64
_FIRST_PERIOD_NS = 1 << 16
_SIZE = RECORD.size
_TEXT_KIND = TEXT.to_bytes(2, "little")
_TEXT_SIZE = _SIZE - len(_TEXT_KIND)
_DEFINITIONS_IN_MEMORY = 8 << 20


class _Stream:
    """One rank's file, less its definitions."""

    def __init__(self) -> None:
        self.header = b""
        self.events = bytearray()
        self._rest = b""
        self._text = b""

    def append(self, data: bytes) -> list[bytes]:
        """Return the definitions that are now whole, each a line of JSON."""
        wanted = HEADER.size - len(self.header)
        self.header += data[:wanted]
        data = self._rest + data[wanted:]
        whole = len(data) // _SIZE * _SIZE
        view, self._rest = memoryview(data)[: filled(data[:whole])], data[whole:]
        kinds, done = data[: len(view) : _SIZE], 0
        texts = [self._text]
        while (index := kinds.find(TEXT, done)) >= 0:
            self.events += view[done * _SIZE : index * _SIZE]
            texts.append(data[index * _SIZE + len(_TEXT_KIND) : (index + 1) * _SIZE])
            done = index + 1
        self.events += view[done * _SIZE :]
        *lines, self._text = b"".join(texts).split(b"\n")
        return lines

    def uses(self) -> dict[str, set[int]]:
        """Return the numbers of the sites and communicators that the events name."""
        sites, comms = set(), set()
        for kind, *_, extra, _, _, comm, _ in RECORD.iter_unpack(self.events):
            sites.add(extra if kind == BEGIN else 0)
            comms.add(comm)
        return {"site": sites, "comm": comms}

    def times(self) -> Sequence[int]:
        return memoryview(self.events).cast("q")[1 :: _SIZE // 8]

    def keep(self, windows: Sequence[tuple[int, int]]) -> None:
        """Keep whole calls: from the last begun before a window to the first that ends after it.
        The newest call stays too, as the one before a window that is still to come."""
        times, kinds, kept, done = self.times(), self.events[::_SIZE], bytearray(), 0
        ranges = [(bisect_left(times, start), bisect_left(times, end)) for start, end in windows]
        for first, last in [(0, 0), *ranges, (len(times), len(times))]:
            first = max(kinds.rfind(BEGIN, 0, first), done)
            done = max(kinds.find(END, last) + 1 or len(times), done)
            kept += self.events[first * _SIZE : done * _SIZE]
        self.events = kept


class Sample:
    def __init__(self, most_records: int) -> None:
        self._most = self._room = most_records
        self._streams: dict[int, _Stream] = {}
        # Any later record may need one, and a loop that makes communicators has no end of them.
        self._definitions = SpooledTemporaryFile(_DEFINITIONS_IN_MEMORY)  # noqa: SIM115
        self.stacks: dict[int, bytearray] = defaultdict(bytearray)  # ranks bound these themselves
        self._held = 0
        self._period = _FIRST_PERIOD_NS
        self._widths: list[int] = []  # of each period's window; none until records overflow

    def append(self, rank: int, data: bytes) -> None:
        """Take the next bytes of a rank's file, cut anywhere."""
        stream = self._streams.get(rank) or self._streams.setdefault(rank, _Stream())
        before = len(stream.events)
        for line in stream.append(data):
            self._definitions.write(b"%d %s\n" % (rank, line))
        self._held += (len(stream.events) - before) // _SIZE
        if self._held > self._room:
            self._thin()

    @property
    def is_empty(self) -> bool:
        return not self._streams

    def write(self, directory: str) -> list[Period] | None:
        """Write the sample as a trace. Return its periods, or None if nothing was dropped."""
        if self._widths:
            self._thin()
        texts = self._needed_definitions()
        while self._streams:
            rank, stream = self._streams.popitem()
            with open(path := rank_file(directory, rank), "wb") as file:
                file.writelines((stream.header, texts[rank], stream.events))
            if rank in self.stacks:
                with open(stacks_file(path), "wb") as file:
                    file.write(self.stacks.pop(rank))
        periods = [(start, end, start + self._period) for start, end in self._windows()]
        return [Period(*(time / 1e9 for time in period)) for period in periods] or None

    def _needed_definitions(self) -> dict[int, bytearray]:
        """Return them by rank, as records."""
        uses = {rank: stream.uses() for rank, stream in self._streams.items()}
        records = {rank: bytearray() for rank in uses}
        with self._definitions as lines:
            lines.seek(0)
            for line in lines:
                number, _, text = line.partition(b" ")
                rank, facts = int(number), json.loads(text)
                if all(facts[key] in used for key, used in uses[rank].items() if key in facts):
                    for start in range(0, len(text), _TEXT_SIZE):
                        records[rank] += _TEXT_KIND + text[start : start + _TEXT_SIZE]
        return records

    def _windows(self) -> list[tuple[int, int]]:
        return [(i * self._period, i * self._period + w) for i, w in enumerate(self._widths)]

    def _thin(self) -> None:
        clocks = [stream.times() for stream in self._streams.values() if stream.events]
        self._cover(max(times[-1] for times in clocks))
        quota = self._most // (2 * _PERIODS)
        for index, (start, end) in enumerate(self._windows()):
            before = sum(bisect_left(times, start) for times in clocks)
            while end - start > 1 and sum(bisect_left(t, end) for t in clocks) - before > quota:
                end = start + (end - start) // 2
            self._widths[index] = end - start
        del clocks
        windows = self._windows()
        for stream in self._streams.values():
            stream.keep(windows)
        self._held = sum(len(stream.events) for stream in self._streams.values()) // _SIZE
        self._room = max(self._most, 2 * self._held)  # one Waitall may hold more than all the room

    def _cover(self, latest: int) -> None:
        self._widths += [self._period] * (_PERIODS - len(self._widths))
        while latest >= _PERIODS * self._period:
            pairs = zip(self._widths[::2], self._widths[1::2], strict=True)
            joined = [one + other if one == self._period else one for one, other in pairs]
            self._period *= 2
            self._widths = joined + [self._period] * (_PERIODS // 2)
