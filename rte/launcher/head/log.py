"""``-v``: a line for each step of the head and of every daemon.

A message's text may hold the user's variables, arguments or keys. So only numbers and flags are
shown, and what `_details` picks by name.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rte.launcher.head import wording
from rte.launcher.head.events import Events, HostLost, PhaseChanged, WorldPlanned, WorldReleased
from rte.launcher.head.hosts import Host
from rte.launcher.head.world import World
from rte.protocol import messages

# They come every second, or with every piece of input or output.
_ROUTINE = (
    messages.Ping,
    messages.Alive,
    messages.Survey,
    messages.Credit,
    messages.Fed,
    messages.StartLog,
)


def _print(line: str) -> None:
    print(f"mpirun: {line}", file=sys.stderr, flush=True)


class Log:
    """All times are by the head's clock, so the lines of different hosts can be compared."""

    def __init__(self) -> None:
        self._head = f"head on {os.uname().nodename}"
        self._say: Callable[[str], object] = _print

    def note(self, text: str, who: str = "") -> None:
        now = time.time()
        clock = f"{time.strftime('%H:%M:%S', time.localtime(now))}.{int(now % 1 * 1000):03}"
        self._say(f"[{clock} {who or self._head}] {text}")

    def follow_host(self, host: Host) -> None:
        link = host.link
        seconds = link.connect_seconds + link.start_seconds
        who = link.started_by and f"relay on {link.started_by}"
        self.note(f"started a daemon on {host.name} in {seconds:.3f} s", who)
        host.link_end.log = partial(self._message, host)
        host.link_end.send(messages.StartLog())

    @contextmanager
    def follow_job(self, events: Events, say: Callable[[str], object]) -> Iterator[None]:
        """Meanwhile lines go through `say`, which neither blocks nor cuts into a rank's line."""
        events.on(WorldPlanned, lambda event: self._planned(event.world))
        events.on(WorldReleased, lambda event: self.note(f"world {event.world.index} runs"))
        events.on(HostLost, lambda event: self.note(f"lost {event.host.name}"))
        events.on(PhaseChanged, lambda event: self.note(f"the job is {event.phase}"))
        self._say = say
        try:
            yield
        finally:
            self._say = _print

    def _planned(self, world: World) -> None:
        self.note(f"world {world.index} has {wording.placed(*world.ranks)}")

    def _message(self, host: Host, message: messages.Message, sent: bool) -> None:
        if isinstance(message, _ROUTINE):
            return
        text = " ".join([type(message).__name__, *_details(message)])
        if sent:
            self.note(f"to {host.name}: {text}")
        else:
            text = message.text if isinstance(message, messages.Logged) else text
            self.note(text, f"daemon on {host.name}")


def _details(message: messages.Message) -> list[str]:
    shown: dict[str, object] = {
        name: value for name, value in message.as_dict().items() if isinstance(value, int | float)
    }
    match message:
        case messages.Outline():
            shown |= {"world": message.plan["world"], "mpi": message.plan["mpi"]}
        case messages.Prepare():
            shown["ranks"] = len(message.plan["ranks"])
        case messages.Joined():
            shown["mpi"] = f"({message.mpi})"
        case messages.Raised():
            shown["kind"] = message.kind
        case messages.Request():
            shown["cmd"] = message.request["cmd"]
    return [
        f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in shown.items()
    ]
