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

from rte.daemon import sockets
from rte.daemon.loop import Outbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rte.daemon.channel import Answer
    from rte.head.hosts import Answers
    from rte.head.job import Job


def address_prefix() -> str:
    """A job's id follows it. The number is the version of this protocol."""
    return f"rte-job-1-{os.geteuid()}-"


class Server:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._began = time.monotonic()
        while True:
            try:
                sockets.listen(job.loop, address_prefix() + os.urandom(3).hex(), self._accept)
                return
            except OSError as error:
                if error.errno != errno.EADDRINUSE:  # by another job with that id
                    raise

    def _accept(self, client: _socket.socket, _: int) -> None:
        self._job.loop.on_readable(client.fileno(), lambda: self._serve(client))

    def _serve(self, client: _socket.socket) -> None:
        job = self._job
        job.loop.on_readable(client.fileno(), None)
        outbox = Outbox(job.loop, client.fileno())

        def answer(document: object) -> None:
            outbox.write(json.dumps(document).encode())
            outbox.when_empty(client.close)

        request = b""
        with suppress(OSError):
            request = client.recv(64)
        if request == b"ps":
            job.hosts.ask("measure", lambda rows: self._list(rows, answer))
        elif request == b"stacks":
            from rte.head import stacks

            job.hosts.ask("stacks", lambda rows: answer(stacks.merge(job.ranks, rows)))
        else:
            client.close()

    def _list(self, answers: Answers, answer: Answer) -> None:
        from rte.head import deadlock

        job = self._job
        rows = sorted(
            (row for rows in answers.values() for row in rows or ()), key=lambda r: r["id"]
        )
        ranks = []
        for row in rows:
            rank, waiting = job.ranks[row.pop("id")], row.pop("waiting")
            who = {"world": rank.world.index, "rank": rank.number, "host": rank.host_name}
            ranks.append({**who, **row, "waits_in": waiting and deadlock.place(waiting)})
        answer(
            {
                "state": "stopping" if job.stopped_at else "running",
                "wall_seconds": round(time.monotonic() - self._began, 1),
                "command": [app.argv for app in job.spec.apps],
                "ranks": ranks,
            }
        )
