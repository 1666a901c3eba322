"""Matching for a rank that is not running: the sequencer does it in simulated time.

Messages that find no receive are handed to the rank when it next runs. From then on its own engine
matches and probes them. They are older than any that are here, so the standard's order holds.
"""

from collections import OrderedDict
from dataclasses import dataclass
from itertools import count
from typing import Any

from rte.sim.wire import WILDCARD, Pattern


@dataclass(slots=True)
class Post:
    """One end of a message, as its rank names it."""

    rank: int
    token: int
    group: int


@dataclass(slots=True)
class Message:
    number: int  # rises with time
    send: Post
    size: int
    envelope: bytes
    data: Any


class Mailbox:
    def __init__(self) -> None:
        self._turns = count()
        self._receives: dict[Pattern, OrderedDict[int, tuple[int, Post]]] = {}  # by token
        self._patterns: dict[int, Pattern] = {}  # of those receives
        self._messages: dict[Pattern, OrderedDict[int, Message]] = {}  # under all four patterns
        self._arrivals: dict[int, tuple[Pattern, Message]] = {}

    def __bool__(self) -> bool:
        """Tell whether any message has yet to be handed over."""
        return bool(self._arrivals)

    def offer(self, message: Message, exact: Pattern) -> Post | None:
        """Return the receive that takes a message, or else keep the message."""
        patterns = _matching(exact)
        firsts = [_first(self._receives[each]) for each in patterns if each in self._receives]
        if firsts:
            return self.withdraw(min(firsts)[1].token)
        self._arrivals[message.number] = exact, message
        for pattern in patterns:
            self._messages.setdefault(pattern, OrderedDict())[message.number] = message
        return None

    def ask(self, receive: Post, pattern: Pattern) -> Message | None:
        """Return the message that a receive takes, or else keep the receive."""
        if pattern in self._messages:
            message: Message = _first(self._messages[pattern])
            for each in _matching(self._arrivals.pop(message.number)[0]):
                _remove(self._messages, each, message.number)
            return message
        queue = self._receives.setdefault(pattern, OrderedDict())
        queue[receive.token], self._patterns[receive.token] = (next(self._turns), receive), pattern
        return None

    def withdraw(self, token: int) -> Post | None:
        """Take back a receive, unless it has matched."""
        if token not in self._patterns:
            return None
        receive: Post = _remove(self._receives, self._patterns.pop(token), token)[1]
        return receive

    def hand_over(self) -> list[Message]:
        messages = [message for _, message in self._arrivals.values()]
        self._arrivals.clear()
        self._messages.clear()
        return messages


def _matching(exact: Pattern) -> tuple[Pattern, ...]:
    context, source, tag = exact
    return (
        exact,
        (context, WILDCARD, tag),
        (context, source, WILDCARD),
        (context, WILDCARD, WILDCARD),
    )


def _first(queue: OrderedDict[int, Any]) -> Any:
    return next(iter(queue.values()))


def _remove(queues: dict[Pattern, OrderedDict[int, Any]], pattern: Pattern, key: int) -> Any:
    removed = queues[pattern].pop(key)
    if not queues[pattern]:
        del queues[pattern]
    return removed
