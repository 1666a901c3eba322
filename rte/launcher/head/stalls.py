"""Tells the ranks of a test run when they are stuck, so that they can go on to the next test.

The requests come from `rte_pytest.interruption`:

``cmd=rte_await_stall generation=G``
    The reply, ``cmd=rte_stall place=TEXT deadlock=TEXT``, comes once every rank is blocked in MPI.
    ``place`` is this rank's call, and ``deadlock`` describes them all, unless a rank has failed.
``cmd=rte_test_failed generation=G grace=SECONDS``
    It has no reply. From now on another thread gives no hope of progress, and after that many
    seconds the ranks get their reply even if they are not blocked.

The ranks count up G after each failure or interruption, which cancels all earlier requests.
"""

from __future__ import annotations

from rte.launcher.head import deadlock
from rte.protocol import messages, pmi_wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from rte.base.model import JobSpec
    from rte.launcher.head.hosts import Answers, Hosts
    from rte.launcher.head.state import JobState
    from rte.launcher.head.world import JobRank

_SURVEY_SECONDS = 0.05  # well within the time after which the watchdog would end the job
_SURVEYS_TO_JUDGE = 3
_LONGEST_REPORT = 20_000  # characters; a reply must fit in its socket


class Stalls:
    def __init__(self, spec: JobSpec, state: JobState, hosts: Hosts) -> None:
        self._state = state
        state.is_test_run = True
        self._hosts = hosts
        # With --pdb, a deadlock is left to the watchdog, which opens the debugger.
        self._detects_deadlock = spec.params.flag("deadlock_detection") and not spec.pdb
        self._generation = 0, 0
        self._has_failed = False
        self._listeners: dict[JobRank, messages.Request] = {}
        self._last_survey: Answers[Sequence[int] | None] = {}
        self._alike = 0
        self._survey_later()

    def serve(self, rank: JobRank, call: messages.Request) -> None:
        generation = rank.programs, int(call.request["generation"])  # a script may run two pytests
        if generation > self._generation:
            self._generation, self._has_failed = generation, False
            while self._listeners:
                self._listeners.popitem()[1].answer("")
        if generation < self._generation:
            call.answer("")
        elif call.request["cmd"] == "rte_await_stall":
            self._listeners[rank] = call
        else:
            call.answer("")
            if not self._has_failed:
                self._has_failed = True
                self._interrupt_after(float(call.request["grace"]))

    def _interrupt_after(self, grace: float) -> None:
        """A rank that polls is never seen as blocked, and may poll again as it cleans up."""
        generation, seconds_debugged = self._generation, self._state.seconds_debugged

        def when_due() -> None:
            if generation != self._generation or self._state.stopped_at:
                return
            if not self._state.debugging and self._state.seconds_debugged == seconds_debugged:
                self._interrupt({}, "")
            self._interrupt_after(grace)

        self._hosts.loop.after(max(grace, _SURVEY_SECONDS), when_due)

    def _survey_later(self) -> None:
        self._hosts.loop.after(
            _SURVEY_SECONDS, lambda: self._hosts.ask(messages.Survey(), self._surveyed)
        )

    def _surveyed(self, survey: Answers[Sequence[int] | None]) -> None:
        if self._state.stopped_at:
            return
        at_rest = None not in survey.values() and not self._state.debugging
        self._alike = self._alike + 1 if at_rest and survey == self._last_survey else 1
        self._last_survey = survey
        in_flight = sum(totals[1] - totals[2] for totals in survey.values() if totals)
        if self._alike >= _SURVEYS_TO_JUDGE and not in_flight:
            generation = self._generation
            self._hosts.ask(messages.Describe(), lambda rows: self._judge(rows, generation))
        else:
            self._survey_later()

    def _judge(self, rows: Answers[Sequence[messages.RankRow]], generation: object) -> None:
        self._alike = 0
        self._survey_later()
        pages = deadlock.waits(self._state.ranks, rows)
        all_listen = len(self._listeners) == len(self._state.worlds[0].ranks)
        if not (pages and all_listen and generation == self._generation):
            return
        if self._has_failed:
            self._interrupt(pages, "")
        elif self._detects_deadlock and not deadlock.wakers(pages):
            self._interrupt(pages, _describe(pages))

    def _interrupt(self, pages: Mapping[JobRank, deadlock.Page], report: str) -> None:
        while self._listeners:
            rank, call = self._listeners.popitem()
            place = deadlock.place(pages[rank]) if rank in pages else ""
            texts = {"place": pmi_wire.escape(place), "deadlock": pmi_wire.escape(report)}
            call.answer(pmi_wire.encode("rte_stall", **texts).decode())


def _describe(pages: Mapping[JobRank, deadlock.Page]) -> str:
    """Leave out the ranks that have finished the test, and exceptions, which pytest shows."""
    blocked = {
        rank: {key: value for key, value in page.items() if key != "exception"}
        for rank, page in pages.items()
        if page["comm"] != pmi_wire.TEST_RUN_COMM
    }
    advice = deadlock.advice(blocked) if len(blocked) == len(pages) else ""
    return f"{deadlock.report(blocked)}\n{advice}".rstrip()[:_LONGEST_REPORT]
