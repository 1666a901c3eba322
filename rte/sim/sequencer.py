"""Takes the ranks' actions in the order of simulated time, and says who runs next. Pure.

Time moves only while every rank has paused or finished, since one that runs could still send
something earlier. Actions of the same instant go by rank, so equal scripts give equal answers.
"""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import Any

from rte.sim import wire
from rte.sim.mailbox import Mailbox, Message, Post
from rte.sim.network import Network, Path
from rte.sim.platform import Host, PlatformError
from rte.sim.sharing import Resource, Sharing
from rte.sim.wire import Action, Answer, Awaited, Pattern

_NETWORK_FIRST = -1


class _Rank:
    def __init__(self, number: int, host: Host, cores: Resource | None) -> None:
        self.number, self.host = number, host
        self.cores = cores  # only if there are too few for the host's ranks
        self.script: deque[Action] = deque()
        self.clock = 0.0  # its own reading at the last action taken
        self.mailbox = Mailbox()
        self.told: dict[int, Message] = {}  # those handed over, until it claims them
        self.open: dict[int, int] = {}  # transfers, by group
        self.completions: list[tuple[int, Any]] = []
        self.news: set[int] = set()  # the groups that those have completed
        self.schedule_can_go_on = False
        self.awaited: Awaited | None = None  # None unless it is paused
        self.pauses = 0


class Sequencer:
    """`hosts` has each rank's. All ranks are running at first."""

    def __init__(self, hosts: Sequence[Host]) -> None:
        crowded = {
            host: Resource(host.cores) for host, n in Counter(hosts).items() if n > host.cores
        }
        self.now = 0.0
        self.finished: dict[int, float] = {}  # when, by rank
        self.posts = 0  # sends and receives so far
        self.polling_in_vain: list[int] = []  # the latest to be woken with nothing under way
        self._ranks = [_Rank(rank, host, crowded.get(host)) for rank, host in enumerate(hosts)]
        self._network = Network()
        self._flows, self._work = Sharing(), Sharing()
        self._events: list[tuple[float, int, int, Callable[..., None], tuple[Any, ...]]] = []
        self._numbers = count()
        self._due: list[_Rank] = []
        self._idle_until: dict[_Rank, float] = {}
        self._wanting_turns: deque[_Rank] = deque()
        self._verbs: dict[int, Callable[..., None]] = {
            wire.SEND: self._send,
            wire.RECEIVE: self._receive,
            wire.CLAIM: self._claim,
            wire.CANCEL: self._cancel,
            wire.PAUSE: self._pause,
            wire.FINISH: self._finish,
        }

    def take_script(self, rank: int, script: list[Action]) -> None:
        self._ranks[rank].script.extend(script)
        self._compute(self._ranks[rank])

    def advance(self) -> dict[int, Answer]:
        """Go on until some ranks must run. With none, all have finished or wait for ever."""
        events = self._events
        while True:
            while events and events[0][0] <= self.now:
                _, _, _, act, arguments = heappop(events)
                act(*arguments)
            if self._wanting_turns and not self._due:
                self._wake(self._wanting_turns.popleft())
            if self._due:
                due, self._due = self._due, []
                is_alone = len(due) == 1 and not self._wanting_turns and not due[0].cores
                horizon = min(self._next_event(), self._next_alarm()) if is_alone else self.now
                return {rank.number: self._answer(rank, horizon) for rank in due}
            if (moment := self._next_event()) < inf:
                self._move_to(min(moment, self._next_alarm()))
            elif self._idle_until:
                self.polling_in_vain = sorted(rank.number for rank in self._idle_until)
                for rank in list(self._idle_until):
                    self._wake(rank)
            else:
                return {}

    def stranded(self) -> dict[int, Answer]:
        """At the end: what has come for the ranks that wait for ever, to explain the deadlock."""
        waiting = [rank for rank in self._ranks if rank.awaited is not None]
        return {rank.number: (inf, *self._answer(rank, 0)[1:]) for rank in waiting}

    def _next_event(self) -> float:
        return min(
            self._events[0][0] if self._events else inf,
            self._flows.next_change(self.now),
            self._work.next_change(self.now),
        )

    def _next_alarm(self) -> float:
        return min(self._idle_until.values()) if self._idle_until else inf

    def _move_to(self, moment: float) -> None:
        if moment > wire.LONGEST:
            raise PlatformError(
                f"the run would go on to {moment:.3g} s, past the limit of {wire.LONGEST:g} s.",
                remedy="Check the units of the platform's speeds, bandwidths and latencies.",
            )
        self.now = moment
        for message, receive in self._flows.take_ended(moment):
            self._deliver(message, receive)
        for rank in self._work.take_ended(moment):
            self._at(moment, rank.number, self._act, rank)
        if self._idle_until:
            for rank in [rank for rank, end in self._idle_until.items() if end <= moment]:
                self._wake(rank)

    def _at(self, moment: float, order: int, act: Callable[..., None], *arguments: Any) -> None:
        heappush(self._events, (moment, order, next(self._numbers), act, arguments))

    # A rank's script

    def _compute(self, rank: _Rank) -> None:
        """Let the time until its next action pass. On a crowded host, that takes longer."""
        moment = rank.script[0][0]
        if rank.cores and moment > rank.clock:
            self._work.add(rank, self.now, moment - rank.clock, ((rank.cores, 1),), 1, 1)
        else:
            self._at(moment, rank.number, self._act, rank)
        rank.clock = moment

    def _act(self, rank: _Rank) -> None:
        while rank.script and rank.script[0][0] <= rank.clock:
            _, verb, *fields = rank.script.popleft()
            self._verbs[verb](rank, *fields)
        if rank.script:
            self._compute(rank)

    def _send(
        self, rank: _Rank, token: int, group: int, dest: int, exact: Pattern, *content: Any
    ) -> None:
        message = Message(next(self._numbers), self._post(rank, token, group), *content)
        receiver = self._ranks[dest]
        if receive := receiver.mailbox.offer(message, exact):
            self._launch(message, receive)
        else:
            self._wake_if_due(receiver)

    def _receive(self, rank: _Rank, token: int, group: int, pattern: Pattern) -> None:
        receive = self._post(rank, token, group)
        if message := rank.mailbox.ask(receive, pattern):
            self._launch(message, receive)

    def _claim(self, rank: _Rank, token: int, group: int, message: int) -> None:
        self._launch(rank.told.pop(message), self._post(rank, token, group))

    def _cancel(self, rank: _Rank, token: int) -> None:
        if receive := rank.mailbox.withdraw(token):
            self._complete(receive, wire.CANCELLED)

    def _pause(self, rank: _Rank, awaited: Awaited, seconds: float) -> None:
        rank.awaited = awaited if isinstance(awaited, int) else awaited - rank.news
        rank.pauses += 1
        if awaited == wire.TURN:
            self._wanting_turns.append(rank)
        elif awaited == wire.IDLY:
            self._idle_until[rank] = self.now + seconds
        elif seconds < inf:
            self._at(self.now + seconds, rank.number, self._time_out, rank, rank.pauses)
        self._wake_if_due(rank)

    def _finish(self, rank: _Rank) -> None:
        self.finished[rank.number] = self.now

    def _post(self, rank: _Rank, token: int, group: int) -> Post:
        self.posts += 1
        if token:
            rank.open[group] = rank.open.get(group, 0) + 1
        return Post(rank.number, token, group)

    # A message, once both of its ends are posted

    def _launch(self, message: Message, receive: Post) -> None:
        path = self._network.path(
            self._ranks[message.send.rank].host, self._ranks[receive.rank].host
        )
        delay, amount = path.cost(message.size)
        self._at(self.now + delay, _NETWORK_FIRST, self._flow, (message, receive), amount, path)

    def _flow(self, ends: tuple[Message, Post], amount: float, path: Path) -> None:
        self._flows.add(ends, self.now, amount, path.loads, path.weight, path.cap)

    def _deliver(self, message: Message, receive: Post) -> None:
        if message.send.token:
            self._complete(message.send, wire.SENT)
        self._complete(receive, (message.send.rank, message.envelope, message.data))

    def _complete(self, post: Post, delivery: Any) -> None:
        rank = self._ranks[post.rank]
        rank.completions.append((post.token, delivery))
        rank.open[post.group] -= 1
        if not rank.open[post.group]:
            del rank.open[post.group]
            rank.news.add(post.group)
            if isinstance(rank.awaited, set):
                rank.awaited.discard(post.group)
            rank.schedule_can_go_on |= post.group != post.token
            self._wake_if_due(rank)

    # Ending a pause

    def _wake_if_due(self, rank: _Rank) -> None:
        if rank.awaited in (None, wire.NOTHING, wire.TURN):
            return
        has_any_news = isinstance(rank.awaited, int) and (rank.news or rank.mailbox)
        if has_any_news or not rank.awaited or rank.schedule_can_go_on:
            self._wake(rank)

    def _time_out(self, rank: _Rank, pause: int) -> None:
        if rank.awaited is not None and rank.pauses == pause:
            self._wake(rank)

    def _wake(self, rank: _Rank) -> None:
        rank.awaited = None
        self._idle_until.pop(rank, None)
        self._due.append(rank)

    def _answer(self, rank: _Rank, horizon: float) -> Answer:
        completions, arrivals = rank.completions, []
        for message in rank.mailbox.hand_over():
            rank.told[message.number] = message
            arrivals.append((message.number, message.send.rank, message.envelope))
        rank.completions, rank.schedule_can_go_on, rank.clock = [], False, self.now
        rank.news.clear()
        return self.now, horizon, completions, arrivals
