"""Tells the living ranks of each loss, and serves their Revoke and Agree.

See `rte.protocol.recovery`. A daemon gets all this in the order in which it happened here.
"""

from __future__ import annotations

from rte.launcher.head import causes
from rte.launcher.head.events import RankFinished, RanksLost, WorldPlanned
from rte.protocol import messages, recovery

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from rte.launcher.head.events import Events
    from rte.launcher.head.hosts import Host, Hosts
    from rte.launcher.head.state import JobState
    from rte.launcher.head.world import JobRank, World

    Key = tuple[int, str, int]  # a communicator's context and members, and a number


class _Agreement:
    def __init__(self, members: Sequence[JobRank]) -> None:
        self.members = members
        self.awaited = {rank for rank in members if not rank.lost}
        self.requests: dict[JobRank, Sequence[int]] = {}  # group, flag and acknowledgements

    def outcome(self) -> tuple[list[int], bool]:
        """Return each group's flag, and whether a failure is unacknowledged.

        A rank that has died since its request counts as one that made none. All see the failures
        in one order, so each has acknowledged all of them just if it has as many.
        """
        living = [request for rank, request in self.requests.items() if not rank.lost]
        flags = [~0, ~0]
        for group, flag, _ in living:
            flags[group] &= flag
        failures = len(self.members) - len(living)
        return flags, any(acknowledged < failures for _, _, acknowledged in living)


class Recovery:
    def __init__(self, state: JobState, events: Events, hosts: Hosts, end: causes.End) -> None:
        self._state = state
        self._hosts = hosts
        self._end = end
        self._worlds: dict[str, World] = {}  # by job
        self._informed: set[Host] = set()
        self._lost: list[tuple[str, int]] = []
        self._finished: set[JobRank] = set()
        self._revoked: set[Key] = set()
        self._agreements: dict[Key, _Agreement] = {}
        hosts.on(messages.Agreeing, self._on_agreeing)
        events.on(WorldPlanned, self._on_planned)
        events.on(RanksLost, self._on_lost)
        events.on(RankFinished, self._on_finished)

    def revoke(self, rank: JobRank, message: messages.Revoking) -> None:
        context, members = message.context, message.members
        if (key := (context, members, rank.programs)) not in self._revoked:
            self._revoked.add(key)
            self._tell(messages.Revoked(members, context), self._ranks(members))

    def _on_agreeing(self, _: Host, message: messages.Agreeing) -> None:
        votes = {self._state.ranks[rank_id]: vote for rank_id, *vote in message.votes}
        if all(rank.lost for rank in votes):  # the others may have had their answer
            return
        key = message.context, message.members, message.number
        if key not in self._agreements:
            self._agreements[key] = _Agreement(self._ranks(message.members))
        self._agreements[key].requests |= votes
        self._agreements[key].awaited.difference_update(votes)
        self._settle(key)

    def _on_planned(self, event: WorldPlanned) -> None:
        world = event.world
        self._worlds[recovery.job_of(world.name)] = world
        if self._lost:
            self._hosts.tell(messages.Failed(self._lost), set(world.hosts) - self._informed)
        self._informed.update(world.hosts)

    def _on_lost(self, event: RanksLost) -> None:
        lost = [(recovery.job_of(rank.world.name), rank.number) for rank in event.ranks]
        self._lost += lost
        self._hosts.tell(messages.Failed(lost), self._informed & self._hosts.connected)
        for key, agreement in list(self._agreements.items()):
            agreement.awaited.difference_update(event.ranks)
            self._settle(key)

    def _on_finished(self, event: RankFinished) -> None:
        self._finished.add(event.rank)
        for agreement in self._agreements.values():
            self._check_finished(agreement)

    def _check_finished(self, agreement: _Agreement) -> None:
        """Finalize does not wait for other worlds, and the watchdog cannot count an ended one."""
        if self._state.stopped_at:
            return
        one_of_each_world = {rank.world: rank for rank in agreement.awaited & self._finished}
        for world, finished in one_of_each_world.items():
            for rank in agreement.requests:
                # One of the same world is past Finalize, and so has given its request up.
                if not (rank.world is world or rank.exited or rank.world.abandoned):
                    self._end(causes.left_before_agreeing(rank, finished))
                    return

    def _settle(self, key: Key) -> None:
        if self._agreements[key].awaited:
            self._check_finished(self._agreements[key])
            return
        agreement, (context, members, number) = self._agreements.pop(key), key
        flags, is_unacknowledged = agreement.outcome()
        agreed = messages.Agreed(
            members, context, number, flags, len(self._lost), is_unacknowledged
        )
        self._tell(agreed, agreement.members)

    def _ranks(self, members: str) -> list[JobRank]:
        runs = recovery.read_members(members)
        return [self._worlds[job].ranks[number] for job, numbers in runs for number in numbers]

    def _tell(self, message: messages.Message, ranks: Sequence[JobRank]) -> None:
        self._hosts.tell(message, {rank.host for rank in ranks if not rank.lost})
