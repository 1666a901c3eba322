"""The job's daemons, as the head sees them: started once, asked together, and watched."""

from __future__ import annotations

from functools import partial

from rte.daemon.channel import Channel
from rte.errors import RteError
from rte.head import causes
from rte.model import HostFacts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence
    from typing import Any

    from rte.daemon.loop import Loop
    from rte.model import Node
    from rte.pls import Launcher, Link

    Answers = dict["Host", Any]


class Host:
    channel: Channel

    def __init__(self, link: Link) -> None:
        self.link = link
        self.name = link.node.name
        self.reaped = False  # none of the job's processes is left there
        self.loss = ""  # why its daemon left too early


class Hosts:
    """Each handler gets the host first. `on_lost` is for a daemon that leaves before "done"."""

    def __init__(
        self,
        loop: Loop,
        launcher: Launcher,
        timeout: float,
        handlers: Mapping[str, Callable[..., object]],
        on_data: Callable[[Host, int, int, bytes], object],
        on_lost: Callable[[Host], object],
    ) -> None:
        self.by_name: dict[str, Host] = {}
        self.connected: set[Host] = set()
        self._loop = loop
        self._launcher = launcher
        self._handlers = {**handlers, "done": lambda host: host.channel.close("")}
        self._on_data = on_data
        self._on_lost = on_lost
        # Silence may begin just after a tick, and ticks run a little late: hence the two spare.
        self._tick = min(1.0, timeout / 5)
        self._limit = round(timeout / self._tick) - 2 if timeout else 0
        self._watching = False
        if timeout:
            loop.every(self._tick, self._beat)

    def start(self, nodes: Sequence[Node]) -> list[Host]:
        """Return the nodes' hosts, after starting each daemon that is not running yet."""
        new = [node for node in nodes if not self._has_daemon(node)]
        if new:
            self._tell_remote("watch", tick=0, limit=0)  # no heartbeat leaves while PLS blocks
            try:
                links = self._launcher.start(new)
            finally:
                if self._watching:
                    self._tell_remote("watch", tick=0, limit=self._limit)
            for link in links:
                self._add(link)
        return [self.by_name[node.name] for node in nodes]

    def probe(self, nodes: Sequence[Node]) -> dict[str, HostFacts]:
        hosts = self.start(nodes)
        done: list[Answers] = []
        self.ask("probe", done.append, hosts)
        self._loop.run_until(lambda: done)
        if lost := [causes.host_lost(host, ()) for host in hosts if host.loss]:
            raise RteError("\n".join(map(str, lost)))
        return {host.name: HostFacts.from_json(done[0][host]) for host in hosts}

    def watch(self) -> None:
        """From now on, a daemon that does not hear from the head ends its ranks."""
        self._watching = True
        self._tell_remote("watch", tick=0, limit=self._limit)

    def tell(self, name: str, /, **fields: object) -> None:
        for host in self.connected:
            host.channel.send(name, **fields)

    def ask(
        self,
        name: str,
        on_answers: Callable[[Answers], object],
        hosts: Iterable[Host] | None = None,
        /,
        **fields: object,
    ) -> None:
        """Call every daemon, or those given. A host that is lost answers None."""
        questions = dict.fromkeys(self.connected if hosts is None else hosts, fields)
        self.ask_each(name, on_answers, questions)

    def ask_each(
        self,
        name: str,
        on_answers: Callable[[Answers], object],
        questions: Mapping[Host, Mapping[str, object]],
    ) -> None:
        answers: Answers = {}

        def take(host: Host, answer: object) -> None:
            answers[host] = answer
            if len(answers) == len(questions):
                on_answers({host: answers[host] for host in questions})

        for host, fields in questions.items():
            host.channel.call(name, partial(take, host), **fields)
        if not questions:
            on_answers(answers)

    def _has_daemon(self, node: Node) -> bool:
        return self.by_name.get(node.name) in self.connected

    def _add(self, link: Link) -> None:
        host = self.by_name[link.node.name] = Host(link)
        self.connected.add(host)
        host.channel = Channel(
            self._loop,
            link.read_fd,
            link.write_fd,
            {name: partial(handler, host) for name, handler in self._handlers.items()},
            partial(self._on_data, host),
            partial(self._ended, host),
        )
        if not link.node.local:
            host.channel.send("watch", tick=self._tick, limit=self._limit * self._watching)

    def _ended(self, host: Host, reason: str) -> None:
        self.connected.remove(host)
        host.loss = reason
        if reason:
            self._loop.after(0, lambda: host.link.close(0))  # once the loop has let go of it
            self._on_lost(host)

    def _remote(self) -> list[Host]:
        """A local link ends for certain when either side dies, so it needs no heartbeat."""
        return [host for host in self.connected if not host.link.node.local]

    def _tell_remote(self, name: str, /, **fields: object) -> None:
        for host in self._remote():
            host.channel.send(name, **fields)

    def _beat(self) -> None:
        for host in self._remote():
            host.channel.call("ping", lambda _: None)
            host.channel.quiet_ticks += 1
            if host.channel.quiet_ticks > self._limit:
                host.channel.close(f"it has been silent for {self._limit * self._tick:g} s")
