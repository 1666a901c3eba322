"""What a rank and the sequencer tell each other. They take turns, on a Unix socket.

A rank runs ahead until it needs to know something. It then sends its script: the actions that it
has taken, each ``(time, verb, ...)``, of which the last is PAUSE or FINISH.

    SEND     token, group, dest, pattern, size, envelope, data
    RECEIVE  token, group, pattern
    CLAIM    token, group, message      a receive of a message that the rank had been told of
    CANCEL   token
    PAUSE    awaited, seconds           until what is awaited comes, or that time is up
    FINISH

A pause awaits a set of groups, which must all complete, or one of these:

    NOTHING   as in a sleep
    ANYTHING  a completion or an arrival
    IDLY      the same, but the time need pass only while something else is under way
    TURN      that no other rank runs, so that it can use memory or a file that they share

A token names a transfer; a send that was complete at once has 0. A group is a round of a
collective, or else the token itself. A pattern is ``(context, source, tag)``. The sequencer passes
on an envelope and its data unread; large data is the place where it lies in the depot, a memfd.

The answer to PAUSE is ``(time, horizon, completions, arrivals)``. The time is infinite if the pause
has no end. Before the horizon nothing can happen to the rank, unless it acts itself.
A completion is ``(token, delivery)``: ``(sender, envelope, data)``, SENT or CANCELLED. An arrival
is ``(message, sender, envelope)``, for a message that no receive was waiting for.
"""

import _socket
import marshal
from typing import Any, Final

SEND, RECEIVE, CLAIM, CANCEL, PAUSE, FINISH = range(6)
NOTHING, ANYTHING, IDLY, TURN = range(4)
SENT, CANCELLED = None, False
WILDCARD: Final = -1

LONGEST: Final = 1e9  # seconds; much later, a float could no longer count microseconds
DEPOT_SHARE: Final = 1 << 43  # bytes of the depot's addresses for each rank

Action = tuple[Any, ...]
Awaited = int | set[int]
Pattern = tuple[int, int, int]
Answer = tuple[float, float, list[tuple[int, Any]], list[tuple[int, int, bytes]]]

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
