"""Merges one world's Revoke and Agree requests on this host, so that the head gets one of each.

See `rte.protocol.recovery`.
"""

from __future__ import annotations

from rte.protocol import messages, recovery

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from rte.launcher.daemon.rank import LocalRank
    from rte.protocol.link import LinkEnd


class RecoveryRequests:
    """Ranks go by their numbers."""

    def __init__(self, head: LinkEnd, world_name: str, ranks: Mapping[int, LocalRank]) -> None:
        self._head = head
        self._job = recovery.job_of(world_name)
        self._living = set(ranks)
        self._revoked: set[tuple[str, str]] = set()
        self._agreements: dict[tuple[str, str, str], tuple[set[int], list[list[int]]]] = {}

    def revoke(self, rank: LocalRank, request: Mapping[str, str]) -> None:
        if (key := (request["members"], request["context"])) not in self._revoked:
            self._revoked.add(key)
            self._head.send(messages.Revoking(rank.id, key[0], int(key[1])))

    def agree(self, rank: LocalRank, request: Mapping[str, str]) -> None:
        """Hold it until all members here have asked. The head could not answer sooner."""
        key = request["members"], request["context"], request["number"]
        if key not in self._agreements:
            self._agreements[key] = set(recovery.among(key[0], self._job, self._living)), []
        awaited, votes = self._agreements[key]
        awaited.discard(rank.number)
        votes.append([rank.id, *(int(request[name]) for name in ("group", "flag", "acknowledged"))])
        self._send_if_complete(key)

    def next_program(self) -> None:
        """A wrapper's programs use the same contexts."""
        self._revoked.clear()

    def exited(self, number: int) -> None:
        self._living.discard(number)
        for key, (awaited, _) in list(self._agreements.items()):
            awaited.discard(number)
            self._send_if_complete(key)

    def _send_if_complete(self, key: tuple[str, str, str]) -> None:
        awaited, votes = self._agreements[key]
        if not awaited:
            del self._agreements[key]
            self._head.send(messages.Agreeing(key[0], int(key[1]), int(key[2]), votes))
