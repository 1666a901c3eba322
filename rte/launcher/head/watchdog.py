"""The timers that keep a job from hanging in silence: slow ranks, deadlock and --timeout."""

from __future__ import annotations

import os

from rte.launcher.head import causes, wording
from rte.launcher.head.causes import Cause
from rte.launcher.head.events import ExitDelayed, InitExpected, WorldPlanned, WorldReleased
from rte.protocol import messages

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from rte.base.model import JobSpec
    from rte.launcher.head.console import Console
    from rte.launcher.head.deadlock import Page
    from rte.launcher.head.events import Events
    from rte.launcher.head.hosts import Answers, Hosts
    from rte.launcher.head.prompts import Prompts
    from rte.launcher.head.state import JobState
    from rte.launcher.head.stdin import Stdin
    from rte.launcher.head.world import JobRank, World

_SURVEY_SECONDS = 1.0
_SURVEYS_TO_END = 3  # alike and in a row; two would do if the counts of frames were never late
_SURVEYS_TO_WARN = 30  # when the counts say that a frame is still on its way
_STACK_SECONDS = 5.0


class Watchdog:
    """While `is_busy`, ranks that are all blocked are waiting for something other than a rank.

    With a `debugger`, a deadlock opens that before it ends the job.
    """

    def __init__(
        self,
        spec: JobSpec,
        state: JobState,
        hosts: Hosts,
        console: Console,
        stdin: Stdin,
        end: causes.End,
        is_busy: Callable[[], bool],
        debugger: Prompts | None,
    ) -> None:
        self._spec = spec
        self._state = state
        self._hosts = hosts
        self._loop = hosts.loop
        self._console = console
        self._stdin = stdin
        self._end = end
        self._is_busy = is_busy
        self._debugger = debugger
        self._patience = self._spec.params.number("init_warning")
        self._last_survey: Answers[Sequence[int] | None] = {}
        self._alike = 0
        self._warned: set[frozenset[str]] = set()  # each is the places of one possible deadlock
        self._debugged: object = None  # the deadlock that the user has already looked into
        self._seconds_excused = 0.0

    def start(self, events: Events) -> None:
        events.on(WorldPlanned, lambda event: self._expect_start(event.world))
        events.on(WorldReleased, self._on_released)
        events.on(InitExpected, lambda event: self._expect_init(event.world))
        events.on(ExitDelayed, lambda event: self._expect_exit(event.rank))
        if self._spec.params.flag("deadlock_detection"):
            self._survey_later()
        if timeout := self._spec.timeout:
            self._loop.after(timeout, lambda: self._time_out(timeout))

    def _expect_start(self, world: World) -> None:
        def check() -> None:
            if not (world.released or world.cancelled):
                self._console.say(
                    f"the ranks have still not started after {self._patience:g} s. "
                    "A file system may be slow, or a module of --preload."
                )

        self._check_later(check)

    def _expect_init(self, world: World) -> None:
        programs = world.programs

        def check() -> None:
            late = [rank for rank in world.ranks if rank.programs < programs]
            if late and not world.cancelled:
                self._console.say(
                    f"the other ranks have waited {self._patience:g} s for "
                    f"{wording.placed(*late)} to call Init. `rte stacks` shows where each is."
                )

        self._check_later(check)

    def _expect_exit(self, rank: JobRank) -> None:
        """Only warn: the rank has not failed, and a thread may be saving results."""

        def check() -> None:
            if not (what := rank.awaits) or rank.exited:
                return
            late = [each for each in self._state.ranks if each.awaits and not each.exited]
            for each in late:
                each.awaits = ""  # it is named once
            self._console.say(
                f"the program has ended in {wording.placed(*late)}, but for {self._patience:g} s "
                f"Python has waited for {what}. If the rank should not wait, call Abort, or set "
                "daemon=True."
            )

        self._check_later(check)

    def _on_released(self, event: WorldReleased) -> None:
        if event.world.spec.stdin == "all" and event.world.ranks[1:]:
            self._expect_reading()

    def _expect_reading(self) -> None:
        stdin = self._stdin
        earlier = stdin.sent if stdin.laggards() else None

        def check() -> None:
            if stdin.sent != earlier or not (hosts := stdin.laggards()):
                self._expect_reading()
                return
            self._console.say(
                f"a rank on {wording.hosts(host.name for host in hosts)} has not read its "
                f"input for {self._patience:g} s. With --stdin all, the others wait until it does."
            )

        self._check_later(check)

    def _check_later(self, check: Callable[[], object]) -> None:
        def when_due() -> None:
            if self._state.debugging:
                self._check_later(check)
            elif not self._state.stopped_at:
                check()

        if self._patience:
            self._loop.after(self._patience, when_due)

    def _time_out(self, seconds: float) -> None:
        from rte.launcher.head import stacks

        def end(report: str) -> None:
            self._end(causes.timed_out(seconds, report))

        owed = self._state.seconds_debugged - self._seconds_excused
        if owed and "RTE_QUEUE" not in os.environ:  # the queue's other jobs count on the limit
            self._seconds_excused = self._state.seconds_debugged
            self._loop.after(max(owed, _SURVEY_SECONDS), lambda: self._time_out(seconds))
            return
        self._console.stop_waiting_for_reader()
        if not self._state.stopped_at:
            self._hosts.ask(
                messages.Stacks(),
                lambda rows: end(stacks.render(stacks.merge(self._state.ranks, rows))),
            )
            self._loop.after(_STACK_SECONDS, lambda: end("  (a host did not answer in time)"))

    def _survey_later(self) -> None:
        """A survey begins only after the last has ended, so two alike frame a moment of rest."""
        self._loop.after(
            _SURVEY_SECONDS, lambda: self._hosts.ask(messages.Survey(), self._surveyed)
        )

    def _surveyed(self, survey: Answers[Sequence[int] | None]) -> None:
        if self._state.stopped_at:
            return
        self._survey_later()
        worlds = self._state.worlds
        leaving = any(0 < world.running < len(world.ranks) - world.lost for world in worlds)
        starting = any(not (world.released or world.cancelled) for world in worlds)
        busy = self._is_busy() or self._state.debugging
        at_rest = None not in survey.values() and not (leaving or starting or busy)
        self._alike = self._alike + 1 if at_rest and survey == self._last_survey else 1
        self._last_survey = survey
        if self._alike >= _SURVEYS_TO_END:  # again and again: a signal handler may end meanwhile
            sent, received = (
                sum(totals[i] for totals in survey.values() if totals) for i in (1, 2)
            )
            # The frames of a world that has ended are missing from the sums. Those of a lost rank
            # are left out at both ends.
            are_counted = (w.running or w.cancelled or w.lost == len(w.ranks) for w in worlds)
            certain = sent == received and all(are_counted)
            if certain or self._alike >= _SURVEYS_TO_WARN:
                self._hosts.ask(messages.Describe(), lambda rows: self._judge(rows, certain))

    def _judge(self, rows: Answers[Sequence[messages.RankRow]], certain: bool) -> None:
        from rte.launcher.head import deadlock

        if self._state.stopped_at or not (waits := deadlock.waits(self._state.ranks, rows)):
            return
        wakers = deadlock.wakers(waits)
        places = frozenset(map(deadlock.place, waits.values()))
        is_due = self._alike >= _SURVEYS_TO_WARN or not deadlock.is_open(waits)
        if certain and not wakers:
            hope = ""
        elif is_due and places not in self._warned:
            self._warned.add(places)
            hope = " or ".join(wakers) or "a message that is held up"
        else:
            return
        self._hosts.ask(messages.Stacks(), lambda stacks: self._report(waits, stacks, hope))

    def _report(
        self,
        waits: Mapping[JobRank, Page],
        answers: Answers[Mapping[str, Sequence[int]]],
        hope: str,
    ) -> None:
        """With a `hope` of what could end the wait, the report is only a warning."""
        from rte.launcher.head import deadlock, stacks

        if self._state.stopped_at or self._state.debugging:
            return
        report = deadlock.report(waits) + stacks.callers(self._state.ranks, answers)
        if hope:
            message = (
                f"possible deadlock: every rank is blocked in MPI. The job goes on, since {hope} "
                "could still unblock it."
            )
            cause = Cause(1, message, report, deadlock.unbuffered_sends(waits))
        else:
            message = "deadlock: every rank is blocked in MPI, and no message is on its way."
            cause = Cause(1, message, report, deadlock.advice(waits))

        def conclude() -> object:
            return self._console.say(str(cause)) if hope else self._end(cause)

        frames = [totals[1:] for totals in self._last_survey.values() if totals]
        seen = frames, list(map(deadlock.place, waits.values()))
        is_new, self._debugged = seen != self._debugged, seen
        if self._debugger and (is_new or self._debugger.stepping):
            rank = deadlock.suspect(waits, self._debugger.stepping)
            self._debugger.debug_deadlock(rank, cause, is_new, conclude)
        else:
            conclude()
