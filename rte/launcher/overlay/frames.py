"""What travels on the tree's links, beside messages between two neighbours.

A ROUTED frame holds the numbers of some hosts, and bytes that each of them has sent or is to get.
In the place of a rank's id, its header has the channel. A QUERY has a ticket there, and so has its
REPLY, which is empty if there is no answer.
"""

from __future__ import annotations

import struct
from collections import deque

from rte.protocol.link import HEADER, SAMPLES, VERSION

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    Pieces = tuple[bytes, ...]

ROUTED, QUERY, REPLY = range(SAMPLES + 1, SAMPLES + 4)

# The channels. Those of the first line are counted, and kept until the other end has them.
DAEMON, ANSWER, CONTROL = range(3)  # a daemon's bytes; those that others may send too; a relay's
ACK, RESUME = range(3, 5)
COUNT = struct.Struct("!Q")  # an ACK: so many more bytes have come
POSITION = struct.Struct("!QQ")  # a RESUME: the bytes that have come in all, and which repair it is


def pack(hosts: Sequence[int], channel: int, pieces: Sequence[bytes]) -> list[bytes]:
    numbers = struct.pack(f"!I{len(hosts)}I", len(hosts), *hosts)
    size = len(numbers) + sum(map(len, pieces))
    return [HEADER.pack(VERSION, ROUTED, channel, size) + numbers, *pieces]


def unpack(payload: bytes) -> tuple[Sequence[int], bytes]:
    count = int.from_bytes(payload[:4])
    return struct.unpack_from(f"!{count}I", payload, 4), payload[4 + 4 * count :]


class Batch:
    """Frames that wait to go out together. Equal ones merge, and each host's keep their order."""

    def __init__(self) -> None:
        self.entries: list[tuple[list[int], int, list[bytes]]] = []  # hosts, channel, pieces
        self._by_content: dict[tuple[int, Pieces], int] = {}
        self._latest: dict[int, int] = {}  # by host, its last entry

    @property
    def host_count(self) -> int:
        return len(self._latest)

    def add(self, hosts: Sequence[int], channel: int, pieces: Pieces) -> None:
        index = self._by_content.get((channel, pieces), -1)
        if index < 0 or any(self._latest.get(host, -1) >= index for host in hosts):
            index = self._by_content[channel, pieces] = len(self.entries)
            self.entries.append(([], channel, list(pieces)))
        self.entries[index][0].extend(hosts)
        self._latest.update(dict.fromkeys(hosts, index))

    def add_unique(self, hosts: Sequence[int], pieces: Pieces) -> None:
        """Add a daemon's bytes that are not worth comparing, such as output."""
        index = self._latest.get(hosts[0], -1)
        if index >= 0 and self.entries[index][:2] == (list(hosts), DAEMON) and not hosts[1:]:
            self.entries[index][2].extend(pieces)
        else:
            self._latest.update(dict.fromkeys(hosts, len(self.entries)))
            self.entries.append((list(hosts), DAEMON, list(pieces)))


class Stream:
    """One end's account of a host's bytes, by which none is lost with a relay on the way."""

    def __init__(self) -> None:
        self.received = 0
        self.confirmed = 0  # of those, how many the other end has been told of
        self.kept_size = 0
        self._kept: deque[tuple[int, Pieces]] = deque()
        self._kept_from = 0

    def keep(self, channel: int, pieces: Pieces) -> None:
        self._kept.append((channel, pieces))
        self.kept_size += sum(map(len, pieces))

    def confirm(self, position: int) -> bytes:
        """Return the ACK for all that was received up to there, unless it has been sent."""
        if (count := position - self.confirmed) <= 0:
            return b""
        self.confirmed = position
        return COUNT.pack(count)

    def take_ack(self, ack: bytes) -> None:
        self._drop(self._kept_from + COUNT.unpack(ack)[0])

    def position(self, repair: int) -> bytes:
        """Return a RESUME. It stands for all ACKs so far, of which some may have been lost."""
        self.confirmed = self.received
        return POSITION.pack(self.received, repair)

    def missing(self, position: int) -> Iterator[tuple[int, Pieces]]:
        """Yield the channel and pieces of what must be sent again."""
        self._drop(position)
        return iter(self._kept)

    def _drop(self, position: int) -> None:
        while self._kept_from < position:
            size = sum(map(len, self._kept.popleft()[1]))
            self._kept_from += size
            self.kept_size -= size
