"""Ping the daemons on other hosts, and give up those that stay silent.

`rte.launcher.daemon.heartbeat` has the rule. A local link needs none: it ends when either side
dies.
"""

from __future__ import annotations

from rte.launcher.daemon.heartbeat import Silence, tcp_peer, tick_seconds
from rte.protocol.messages import Ping, Watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rte.base.loop import Loop
    from rte.launcher.daemon.heartbeat import Address
    from rte.launcher.pls.link import Link
    from rte.protocol.link import LinkEnd

# An outage may begin a tick after the last answer, and the last probe needs a tick for its own.
_SPARE_TICKS = 2


class Heartbeat:
    def __init__(self, loop: Loop, timeout: float) -> None:
        self._timeout = timeout
        self._watched: dict[LinkEnd, tuple[Link, Silence]] = {}
        self._promised = False
        if timeout:
            loop.every(tick_seconds(timeout), self._beat)

    def add(self, link: Link, link_end: LinkEnd) -> None:
        def peer() -> Address | None:
            return link.carrier.sshd_address() if link.carrier.is_ssh else tcp_peer(link.read_fd)

        if self._timeout:
            silence = Silence(self._timeout, _SPARE_TICKS, peer, is_open=link.carrier.is_ssh)
            self._watched[link_end] = link, silence
            if self._promised:
                link_end.send(Watch(self._timeout, link.carrier.is_ssh))

    def promise(self, pings: bool) -> None:
        """A daemon that has been promised pings ends its ranks when they stop."""
        self._promised = pings
        for link_end, (link, _) in self._watched.items():
            link_end.send(Watch(self._timeout if pings else 0, link.carrier.is_ssh))

    def _beat(self) -> None:
        for link_end, (_, silence) in list(self._watched.items()):
            if not link_end.open:
                del self._watched[link_end]
                continue
            link_end.call(Ping(), lambda _: None)
            link_end.quiet_ticks += 1
            if silence.is_too_long(link_end.quiet_ticks):
                link_end.close(self._reason(link_end.quiet_ticks, silence))

    def _reason(self, ticks: int, silence: Silence) -> str:
        silent = f"it has been silent for {ticks * tick_seconds(self._timeout):g} s"
        if silence.host_answers:
            return f"{silent}, though its address answers"
        outage = f"a network outage has lasted more than {self._timeout:g} s"
        return f"{silent}, so the host is down or {outage}"
