"""Passes what the head says of failures on to one world's ranks; see `rte.protocol.recovery`."""

from __future__ import annotations

import os

from rte.base.loop import Outbox
from rte.protocol import messages, recovery

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from rte.base.loop import Loop

    News = messages.Failed | messages.Revoked | messages.Agreed


class Notices:
    """Ranks go by their numbers. What comes before one listens is kept for it.

    Each of a wrapper's programs hears of all failures, since an agreement names them by a count.
    """

    def __init__(self, loop: Loop, world_name: str, ranks: Iterable[int]) -> None:
        self._loop = loop
        self._job = recovery.job_of(world_name)
        self._failures = b""
        self._kept = dict.fromkeys(ranks, b"")
        self._sockets: dict[int, tuple[int, Outbox]] = {}

    def expect(self, rank: int) -> None:
        """A program has begun its Init, which others may finish before it listens."""
        if rank in self._sockets:  # that of a wrapper's last program
            self.drop(rank)
            self._kept[rank] = b""

    def listen(self, rank: int, socket: int) -> None:
        kept = self._kept.pop(rank, b"")
        self._sockets[rank] = socket, Outbox(self._loop, socket)
        self._write([rank], self._failures + kept)

    def drop(self, rank: int) -> None:
        self._kept.pop(rank, None)
        if rank in self._sockets:
            socket, outbox = self._sockets.pop(rank)
            outbox.abandon()
            os.close(socket)

    def pass_on(self, news: News) -> list[int]:
        """Return those of the world's ranks that it says have failed."""
        if isinstance(news, messages.Failed):
            notices = b"".join(recovery.failed(*each) for each in news.processes)
            self._failures += notices
            self._write(self._sockets, notices)
            return [rank for job, rank in news.processes if job == self._job]
        if isinstance(news, messages.Revoked):
            notice = recovery.revoked(news.context)
        else:
            outcome = news.flags, news.failures, news.is_unacknowledged
            notice = recovery.agreed(news.context, news.number, *outcome)
        ranks = recovery.among(news.members, self._job, [*self._kept, *self._sockets])
        self._write(ranks, notice)
        return []

    def _write(self, ranks: Iterable[int], notices: bytes) -> None:
        for rank in ranks:
            if rank in self._kept:
                self._kept[rank] += notices
            elif notices:
                self._sockets[rank][1].write(notices)
