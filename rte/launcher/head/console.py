"""What mpirun says among the ranks' output: notices, tracebacks, and at last the cause."""

from __future__ import annotations

from rte.base.text import folded
from rte.launcher.head import wording
from rte.launcher.head.events import PhaseChanged, RankRaised, RanksLost
from rte.launcher.head.state import DRAINING
from rte.protocol import messages
from rte.protocol.link import STDERR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rte.launcher.head.events import Events
    from rte.launcher.head.hosts import Host, Hosts
    from rte.launcher.head.output import Output
    from rte.launcher.head.state import JobState
    from rte.launcher.head.world import JobRank

_STALL_SECONDS = 2.0


class Console:
    def __init__(
        self, state: JobState, events: Events, hosts: Hosts, output: Output, quiet: bool
    ) -> None:
        self.say = output.say
        self.given_up = False  # on a reader that has stalled
        self._state = state
        self._loop = hosts.loop
        self._output = output
        self._reported = False
        self._tracebacks: dict[str, list[JobRank]] = {}
        self._notices: set[str] = set()
        events.on(RankRaised, self._on_raised)
        events.on(RanksLost, self._on_lost)
        events.on(PhaseChanged, self._on_phase)
        hosts.on(messages.Reaped, self._on_reaped)
        if not quiet:
            hosts.on(messages.Notice, self._on_notice)

    def stop_waiting_for_reader(self) -> None:
        """The user wants mpirun gone, so drop the output if its reader has stalled."""
        written = -1

        def check() -> None:
            nonlocal written
            if self._state.phase == DRAINING:
                self.given_up = written == self._output.written and self._output.backlog > 0
                written = self._output.written

        self._loop.every(_STALL_SECONDS / 2, check)

    def finish(self) -> None:
        """Write what is left of the output, and then the cause."""
        self._output.flush()
        self._finish_writing()
        self._output.check()  # the last write may be the one that failed
        self._finish_writing()

    def _on_notice(self, host: Host, notice: messages.Notice) -> None:
        if notice.text not in self._notices:
            self._notices.add(notice.text)
            self.say(f"on {host.name}, {notice.text}.")

    def _on_raised(self, event: RankRaised) -> None:
        raisers = self._tracebacks.setdefault(event.traceback, [])
        raisers.append(event.rank)
        if event.is_news and raisers[0] is event.rank:  # in a helper, or a signal's handler
            self._output.show(event.rank, STDERR, event.traceback.encode())
        else:
            self._output.record(event.rank, event.traceback)

    def _on_lost(self, event: RanksLost) -> None:
        goes_on = " The job goes on." * any(world.running for world in self._state.worlds)
        self.say(str(event.cause.replace(message=event.cause.message + goes_on)))

    def _on_reaped(self, host: Host, reaped: messages.Reaped) -> None:
        if reaped.survivors:
            self.say(
                f"on {host.name}, processes {folded(reaped.survivors)} could not be killed: "
                "they are stuck in the kernel, or belong to another user."
            )

    def _on_phase(self, event: PhaseChanged) -> None:
        if event.phase == DRAINING:
            self._loop.after(_STALL_SECONDS, self._report)  # stdout's reader may be away

    def _finish_writing(self) -> None:
        if self._report():
            self.given_up = False  # stderr may have a reader although stdout has none
        self._loop.run_until(lambda: not self._output.backlog or self.given_up)

    def _report(self) -> bool:
        """Show the cause, unless there is none or it has been shown. Return whether it did."""
        if self._reported or not (cause := self._state.cause) or not cause.message:
            return False
        self._reported = True
        others = self._tracebacks.get(cause.detail, [])[1:]
        same = f"\n  The same was raised by {wording.ranks(others)}." if others else ""
        self.say(f"{cause}{same}")
        return True
