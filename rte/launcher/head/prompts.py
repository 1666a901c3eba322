"""The ranks' debuggers, which take turns on the user's terminal; see `rte.protocol.debugging`.

While any is open, `JobState.debugging` keeps the job from being ended by a fault, a deadlock or
its timeout.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from rte.launcher.head import causes, wording
from rte.launcher.head.causes import Cause
from rte.launcher.head.events import Faulted, HostLost, PhaseChanged
from rte.launcher.head.terminal import Terminal
from rte.protocol import messages
from rte.protocol.debugging import BREAKPOINT, RAISED, VISIT

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from rte.base.model import JobSpec
    from rte.launcher.head.events import Events
    from rte.launcher.head.hosts import Hosts
    from rte.launcher.head.state import JobState
    from rte.launcher.head.stdin import Stdin
    from rte.launcher.head.world import JobRank

_TICK_SECONDS = 0.2
_TURN_SECONDS = 0.5  # a rank that stops again this soon keeps the terminal
_FAILURE_SECONDS = 3.0  # for a rank that has raised to end the job, before the next gets a turn
_VISIT_SECONDS = 10.0
_EXPLAIN_SECONDS = 1.0
# None of these is Python, so a variable named `rank` still works.
_SWITCH = re.compile(r"rank\s+(\d{1,9})(?:\s+world\s+(\d{1,9}))?")
_LIST = re.compile(r"rank\s*\?")
_CONTINUE_ALL = re.compile(r"c(ont(inue)?)?\s+all")
_STEP = re.compile(r"n|next|s|step|r|return|unt(il)?(\s+\d+)?")
_STATES = {BREAKPOINT: "stopped by the program", RAISED: "raised", VISIT: "stopped by you"}
_QUIT = Cause(1, "the job was ended from the debugger.")


class _Session:
    def __init__(self, rank: JobRank, number: int, stop: Mapping[str, str]) -> None:
        self.rank = rank
        self.number = number
        self.reason = stop["reason"]
        self.failure = None
        self.state = _STATES[self.reason]
        if self.reason == RAISED:
            self.failure = causes.raised(rank, stop["kind"], stop["traceback"])
            self.state += f" {stop['kind']}"
        self.call: messages.Prompt | None = None  # None while it runs a command
        self.request: dict[str, Any] = {}
        self.is_introduced = self.is_interrupted = False
        self.is_dismissed = False  # it is to continue, with no prompt

    def answer(self, **answer: Any) -> None:
        if call := self.call:
            self.call = None
            call.answer(answer)

    def dismiss(self) -> None:
        self.is_dismissed = True
        self.answer(line="continue\n")


class Prompts:
    def __init__(
        self,
        spec: JobSpec,
        state: JobState,
        events: Events,
        hosts: Hosts,
        stdin: Stdin,
        say: Callable[[str], object],
        end: causes.End,
    ) -> None:
        self._spec = spec
        self._state = state
        self._hosts = hosts
        self._loop = hosts.loop
        self._stdin = stdin
        self._say = say
        self._end = end
        self._terminal: Terminal | None = None
        self._sessions: dict[tuple[JobRank, int], _Session] = {}  # oldest first
        self._turn: _Session | None = None
        self._left: _Session | None = None  # it had the turn, which is kept for its rank a moment
        self._wanted: tuple[JobRank, Callable[[str], object]] | None = None  # and who hears why not
        self._prompted: JobRank | None = None  # the latest
        self._announced: set[JobRank] = set()  # the others that were stopped at that prompt
        self._traceback = ""  # the latest that was shown
        self._verdict: Cause | None = None  # what `quit` ends the job with
        self._notes: list[str] = []  # for the next prompt, so that none spoils a half-typed line
        self.stepping: JobRank | None = None  # the user expects a prompt from it soon
        self._is_suspended = self._told_to_foreground = False
        events.on(Faulted, self._on_faulted)
        events.on(HostLost, self._on_host_lost)
        events.on(PhaseChanged, lambda _: self.close())

    # What the ranks and the job tell

    def serve(self, rank: JobRank, call: messages.Prompt) -> None:
        if "reason" in call.request:
            self._open(rank, call)
        elif not (session := self._sessions.get((rank, call.session))):
            return  # the job is ending
        elif "quit" in call.request:
            self._end((session.failure or self._verdict or _QUIT).replace(final=True))
        else:
            session.call, session.request = call, dict(call.request)
            session.is_interrupted &= "prompt" not in call.request
            if session.is_dismissed:
                session.dismiss()
            elif self._terminal and self._terminal.is_busy and session is self._turn:
                self._terminal.offer(call.request["matches"])
            else:
                self._update()

    def left(self, rank: JobRank, message: messages.LeftDebugger) -> None:
        self._forget((rank, message.session))

    def debug_deadlock(
        self, rank: JobRank, report: Cause, is_new: bool, otherwise: Callable[[], object]
    ) -> None:
        def give_up(why: str) -> None:
            self._notes.clear()
            self._say(why)
            otherwise()

        self._open_terminal()
        self._verdict, self.stepping = report, None
        self._notes.append(str(report) if is_new else "the ranks are still in the same deadlock.")
        self._notes.append("`rank N` switches to another rank, and `quit` ends the job.")
        self._visit(rank, give_up)

    def _open(self, rank: JobRank, call: messages.Prompt) -> None:
        reason = call.request["reason"]
        is_awaited = self._wanted is not None and self._wanted[0] is rank
        is_too_late = self._state.stopped_at or (self._state.cause and not self._state.debugging)
        if reason == BREAKPOINT and is_too_late:
            return
        is_wanted = {BREAKPOINT: True, RAISED: self._spec.pdb, VISIT: is_awaited}[reason]
        if is_too_late or not (is_wanted and self._open_terminal()):
            call.answer({})
            return
        session = self._sessions[rank, call.session] = _Session(rank, call.session, call.request)
        self._verdict = self._verdict or session.failure
        call.answer({"open": True})
        if is_awaited or (self._left and self._left.rank is rank):
            self._give_turn(session)
        self._update()

    def _forget(self, key: tuple[JobRank, int]) -> None:
        def pass_on() -> None:
            if self._left is session:
                self._left = None
                self._update()

        if (session := self._sessions.pop(key, None)) and session is self._turn:
            self._withdraw()
            self._turn, self._left, self._wanted = None, session, None
            self._dismiss(VISIT)
            is_fatal = session.failure and not self._spec.params.recovers
            self._loop.after(_FAILURE_SECONDS if is_fatal else _TURN_SECONDS, pass_on)
        self._update()

    def _on_host_lost(self, event: HostLost) -> None:
        for key in [key for key in self._sessions if key[0].host is event.host]:
            self._forget(key)

    def _on_faulted(self, event: Faulted) -> None:
        if self._turn or self._wanted or (self._left and not self._left.failure):
            self._notes.append(f"{event.cause}\n  The job ends when you leave the debugger.")
            earlier = (each.failure for each in self._sessions.values() if each.failure)
            if not self._spec.params.recovers:
                self._state.cause = next(earlier, event.cause)
        elif not self._terminal and self._spec.pdb:
            self._say("pdb was not opened, because this failure left no Python frame to stop in.")
        else:
            self._left = None
            self._dismiss(RAISED)  # so that the report names all that raised the same
            self._update()

    # Whose turn it is

    def _update(self) -> None:
        state = self._state
        if not (self._turn or self._left or self._wanted or state.cause):
            waiting = (each for each in self._sessions.values() if not each.is_dismissed)
            self._turn = next(waiting, None)
        was_debugging = state.debugging
        state.debugging = bool(self._turn or self._left or self._wanted)
        if state.debugging != was_debugging:
            self._stdin.lend(state.debugging)
        if was_debugging and not state.debugging:
            self._verdict = None
        self._prompt()

    def _give_turn(self, session: _Session) -> None:
        self._turn, self._left, self._wanted = session, None, None

    def _dismiss(self, *reasons: str) -> None:
        for session in self._sessions.values():
            if session.reason in reasons:
                session.dismiss()

    def _switch(self, session: _Session, number: int, world: int | None) -> None:
        worlds = self._state.worlds
        index = session.rank.world.index if world is None else world
        ranks = worlds[index].ranks if index < len(worlds) else []
        if number >= len(ranks):
            those = f"world {index} has {wording.ranks(ranks)}" if ranks else f"no world {index}"
            self._notes.append(f"there is no such rank: {those}.")
            return
        rank = ranks[number]
        there = (each for each in self._sessions.values() if each.rank is rank)
        if other := next((each for each in there if not each.is_dismissed), None):
            self._give_turn(other)
        elif rank.exited:
            self._notes.append(f"{wording.placed(rank)} has exited.")
        elif self._spec.pdb:
            self._visit(rank, self._notes.append)
        else:
            self._notes.append(f"{wording.placed(rank)} is running. Only --pdb lets you stop it.")

    def _visit(self, rank: JobRank, on_failure: Callable[[str], object]) -> None:
        def fail(why: str | None) -> None:
            if why and self._wanted is wanted:
                self._wanted = None
                on_failure(f"pdb cannot open on {wording.placed(rank)}: {why}.")
                self._update()

        wanted = self._wanted = rank, on_failure
        rank.host.link_end.call(messages.Visit(self._state.ranks.index(rank)), fail)
        self._loop.after(_VISIT_SECONDS, lambda: fail("it is busy in compiled code"))
        self._update()

    # The terminal

    def _open_terminal(self) -> bool:
        if not self._terminal:
            try:
                self._terminal = Terminal(self._loop)
            except OSError:
                return False
            self._loop.every(_TICK_SECONDS, self._tick)
        return True

    def _tick(self) -> None:
        """A shell's `fg` sends no signal to a job that is running."""
        if self._state.debugging and self._terminal and not self._terminal.in_background:
            self._state.seconds_debugged += _TICK_SECONDS
            self._prompt()

    def _prompt(self) -> None:
        session, terminal = self._turn, self._terminal
        if not (session and session.call and terminal):
            return
        if terminal.is_busy or self._wanted or self._is_suspended:
            return
        if terminal.in_background:
            if not self._told_to_foreground:
                self._say(f"{wording.placed(session.rank)} waits in the debugger. Type `fg`.")
            self._told_to_foreground = True
            return
        self._told_to_foreground = False
        self._introduce(session)
        notes = "".join(f"mpirun: {note}\n" for note in self._notes)
        request = {**session.request, "output": notes + session.request["output"]}
        session.request["output"], self._notes[:] = "", []
        terminal.ask(request, lambda answer: self._on_answer(session, answer))

    def _introduce(self, session: _Session) -> None:
        rank, failure = session.rank, None if session.is_introduced else session.failure
        if failure and failure.detail == self._traceback:
            self._notes.append(f"{wording.placed(rank)} raised the same.")
        elif failure:
            self._notes.append(str(failure))
            self._traceback = failure.detail
        if self.stepping and self.stepping is self._prompted is not rank:
            self._notes.append(f"{wording.placed(self.stepping)} has not finished its step.")
        others = {each.rank for each in self._sessions.values() if each.reason != VISIT} - {rank}
        if others - self._announced or (others and rank is not self._prompted):
            self._notes.append(f"also stopped: {wording.ranks(others)}. `rank N` switches to one.")
        session.is_introduced, self._prompted, self._announced = True, rank, others

    def _on_answer(self, session: _Session, answer: Mapping[str, Any]) -> None:
        line = answer.get("line", "").strip() if session.request.get("is_command") else ""
        if line:  # an empty one repeats the last
            self.stepping = session.rank if _STEP.fullmatch(line) else None
        if match := _SWITCH.fullmatch(line):
            self._switch(session, int(match[1]), int(match[2]) if match[2] else None)
        elif _LIST.fullmatch(line):
            self._notes += self._listing()
        elif _CONTINUE_ALL.fullmatch(line):
            self._dismiss(*_STATES)
        else:
            session.answer(**answer)
        self._update()

    def _listing(self) -> list[str]:
        groups: dict[str, list[JobRank]] = {}
        for session in self._sessions.values():
            groups.setdefault(session.state, []).append(session.rank)
        return [f"{wording.placed(*ranks)}: {state}" for state, ranks in groups.items()]

    def _withdraw(self) -> None:
        if self._terminal:
            self._terminal.withdraw()

    # Signals

    def interrupt(self) -> bool:
        """Give Ctrl-C to the debugger, unless it is for the job."""
        session, terminal = self._turn, self._terminal
        if not (session and terminal) or session.is_interrupted or terminal.in_background:
            return False
        self._withdraw()
        if self._wanted:
            self._wanted = None
        elif session.call:
            session.answer(interrupt=True)
        else:
            session.is_interrupted = True
            order = messages.Interrupt(self._state.ranks.index(session.rank), session.number)
            self._hosts.tell(order, [session.rank.host])
            self._loop.after(_EXPLAIN_SECONDS, lambda: self._explain_wait(session))
        self._update()
        return True

    def _explain_wait(self, session: _Session) -> None:
        if session is self._turn and session.is_interrupted:
            self._say("the command has not stopped yet. Ctrl-C again ends the job.")

    def suspend(self, is_suspended: bool) -> None:
        self._is_suspended = is_suspended
        self._withdraw()

    def close(self) -> None:
        self._sessions.clear()
        self._turn = self._left = self._wanted = None
        self._state.debugging = False
        if terminal := self._terminal:
            self._terminal = None
            terminal.close()
