"""How ``rte ps`` and ``rte stacks`` reach a running job.

The head listens on an abstract Unix socket, which vanishes with it however it dies. A client sends
one word, and reads one JSON document. Each end checks that the other is the same user.
"""

from __future__ import annotations

import _socket
import errno
import json
import os
import time
from contextlib import suppress

from rte.base import sockets
from rte.base.loop import Outbox
from rte.protocol import messages

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from rte.base.model import JobSpec
    from rte.launcher.head.hosts import Answers, Hosts
    from rte.launcher.head.state import JobState

_ROWS_AT_ONCE = 1000


def address_prefix() -> str:
    """A job's id follows it. The number is the version of this protocol."""
    return f"rte-job-1-{os.geteuid()}-"


class Server:
    def __init__(self, spec: JobSpec, state: JobState, hosts: Hosts) -> None:
        self._spec = spec
        self._state = state
        self._hosts = hosts
        self._loop = hosts.loop
        self._began = time.monotonic()
        while True:
            try:
                sockets.listen(self._loop, address_prefix() + os.urandom(3).hex(), self._accept)
                return
            except OSError as error:
                if error.errno != errno.EADDRINUSE:  # by another job with that id
                    raise

    def _accept(self, client: _socket.socket, _: int) -> None:
        self._loop.on_readable(client.fileno(), lambda: self._serve(client))

    def _serve(self, client: _socket.socket) -> None:
        self._loop.on_readable(client.fileno(), None)
        outbox = Outbox(self._loop, client.fileno())

        def answer(pieces: Iterable[str]) -> None:
            for piece in pieces:
                outbox.write(piece.encode())
            outbox.when_empty(client.close)

        request = b""
        with suppress(OSError):
            request = client.recv(64)
        if request == b"ps":
            self._hosts.ask(messages.Measure(), lambda usages: answer(self._list(usages)))
        elif request == b"stacks":
            from rte.launcher.head import stacks

            self._hosts.ask(
                messages.Stacks(),
                lambda rows: answer([json.dumps(stacks.merge(self._state.ranks, rows))]),
            )
        else:
            client.close()

    def _list(self, answers: Answers[messages.Usage]) -> Iterator[str]:
        """Yield the document in pieces, since a large job's would take much memory as a whole."""
        from rte.launcher.head import deadlock

        usages = {host: usage for host, usage in answers.items() if usage}
        places = {
            host: [page and deadlock.place(page) for page in usage["places"]]
            for host, usage in usages.items()
        }

        def described(row: messages.UsageRow) -> dict[str, object]:
            rank = self._state.ranks[row[0]]
            who = {"world": rank.world.index, "rank": rank.number, "host": rank.host_name}
            used = zip(("pid", "memory_bytes", "cpu_seconds", "cpu_percent"), row[1:], strict=False)
            return {**who, **dict(used), "waits_in": places[rank.host][row[5]]}

        job = {
            "state": "stopping" if self._state.stopped_at else "running",
            "wall_seconds": round(time.monotonic() - self._began, 1),
            "command": [app.argv for app in self._spec.apps],
        }
        yield json.dumps(job)[:-1] + ', "ranks": ['
        rows = sorted(row for usage in usages.values() for row in usage["rows"])
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            piece = list(map(described, rows[start : start + _ROWS_AT_ONCE]))
            yield ", " * bool(start) + json.dumps(piece)[1:-1]
        yield "]}"
