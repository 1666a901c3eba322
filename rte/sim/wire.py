"""What a rank and the sequencer tell each other. They take turns, on a Unix socket.

A rank runs ahead until it needs to know something. It then sends its script: the actions that it
has taken, each ``(time, verb, ...)``, of which the last is PAUSE or FINISH.

    SEND     token, group, dest, pattern, size, envelope, data
    RECEIVE  token, group, pattern
    CLAIM    token, group, message      a receive of a message that the rank had been told of
    CANCEL   token
    PAUSE    awaited, seconds           until those groups are all complete, or that time is up
    FINISH

A token names a transfer; a send that was complete at once has 0. A group is a round of a
collective, or else the token itself. A pattern is ``(context, source, tag)``. The sequencer passes
on an envelope and its data unread; large data is the place where it lies in the depot, a memfd.

The answer to PAUSE is ``(time, completions, arrivals)``; the time is infinite if it has no end.
A completion is ``(token, delivery)``: ``(sender, envelope, data)``, SENT or CANCELLED. An arrival
is ``(message, sender, envelope)``, for a message that no receive was waiting for.
"""

import _socket
import marshal
from typing import Any, Final

SEND, RECEIVE, CLAIM, CANCEL, PAUSE, FINISH = range(6)
NOTHING, ANYTHING = 0, 1  # to be awaited, besides a set of groups
SENT, CANCELLED = None, False
WILDCARD: Final = -1

DEPOT_SHARE: Final = 1 << 43  # bytes of the depot's addresses for each rank

Action = tuple[Any, ...]
Awaited = int | set[int]
Pattern = tuple[int, int, int]
Answer = tuple[float, list[tuple[int, Any]], list[tuple[int, int, bytes]]]

_HEADER = 8


def write(connection: _socket.socket, value: Any) -> None:
    body = marshal.dumps(value)
    connection.sendall(len(body).to_bytes(_HEADER) + body, _socket.MSG_NOSIGNAL)


def read(connection: _socket.socket) -> Any:
    """Only one value is ever under way, so the first piece cannot hold too much."""
    received = bytearray()
    while len(received) < _HEADER + int.from_bytes(received[:_HEADER]):
        if not (piece := connection.recv(1 << 16)):
            raise ConnectionResetError
        received += piece
    return marshal.loads(memoryview(received)[_HEADER:])
