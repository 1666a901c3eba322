"""What each signal to mpirun does to the job."""

from __future__ import annotations

import os
import signal
from functools import partial

from rte.base.errors import UsageError, quoted
from rte.base.processes import ENDINGS, WARNINGS
from rte.launcher.head import causes
from rte.protocol import messages

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from rte.base.params import Params
    from rte.launcher.head.console import Console
    from rte.launcher.head.hosts import Hosts
    from rte.launcher.head.prompts import Prompts
    from rte.launcher.head.state import JobState

_EXPLAIN_SECONDS = 1.0
_RARE = (signal.SIGSYS, signal.SIGXFSZ, signal.SIGVTALRM, signal.SIGPROF, signal.SIGCONT)
# They cannot be caught, or they are about mpirun itself.
_KEPT = {
    *(signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD, signal.SIGPIPE),
    *(signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE),
}


class Signals:
    """`end` takes the cause, and the signal for the ranks."""

    def __init__(
        self,
        params: Params,
        state: JobState,
        hosts: Hosts,
        console: Console,
        end: Callable[[causes.Cause, int], object],
    ) -> None:
        self.debugger: Prompts | None = None
        self._params = params
        self._state = state
        self._hosts = hosts
        self._console = console
        self._end = end

    def install(self) -> None:
        hosts, on_signal = self._hosts, self._hosts.loop.on_signal
        for number in ENDINGS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as by nohup
                on_signal(number, partial(self._on_ending, number))
        for number in forwarded(self._params):
            on_signal(number, partial(hosts.tell, messages.Signal(number)))
        on_signal(signal.SIGTSTP, self._pause)
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)

    def _on_ending(self, number: int) -> None:
        """Tools such as `timeout` send a signal twice, so only a later Ctrl-C is a second."""
        if number == signal.SIGINT and self.debugger and self.debugger.interrupt():
            return
        if number == signal.SIGINT and self._state.stop_heard:
            self._hosts.ask(messages.Stop(signal.SIGKILL, grace=0), lambda _: None)
        elif number == signal.SIGINT and not self._state.stopped_at:
            self._hosts.loop.after(_EXPLAIN_SECONDS, self._explain_wait)
        self._end(causes.signalled(number), number)
        self._console.stop_waiting_for_reader()

    def _explain_wait(self) -> None:
        if not all(host.reaped for host in self._hosts.connected):
            grace = self._params.number("kill_grace")
            self._console.say(
                f"giving the ranks up to {grace:g} s to finish. Ctrl-C again kills them."
            )

    def _pause(self) -> None:
        if self.debugger:
            self.debugger.suspend(True)
        self._hosts.expect_silence(True)
        self._hosts.ask(messages.Pause(), self._suspend)

    def _suspend(self, _: object) -> None:
        """Every daemon has stopped its ranks and its timer, so the head may fall silent."""
        os.kill(os.getpid(), signal.SIGSTOP)
        self._hosts.expect_silence(False)
        self._hosts.ask(messages.Resume(), lambda _: None)
        if self.debugger:
            self.debugger.suspend(False)


def forwarded(params: Params) -> set[int]:
    """Return the signals to pass on. Those that end or suspend the job reach the ranks anyway."""
    words = [word.strip() for word in params.text("ess_base_forward_signals").upper().split(",")]
    if words == ["NONE"]:
        return set()
    if words == ["ALL"]:
        return {*WARNINGS, *_RARE, *range(signal.SIGRTMIN, signal.SIGRTMAX + 1)}
    return {*WARNINGS, *map(_number, filter(None, words))} - {*ENDINGS, signal.SIGTSTP}


def _number(word: str) -> int:
    named = signal.Signals.__members__.get(f"SIG{word.removeprefix('SIG')}", 0)
    number = int(word) if word.isdecimal() else named
    if number not in signal.valid_signals() - _KEPT:
        raise UsageError(
            f"ess_base_forward_signals: {quoted(word)} is no signal that mpirun can pass on.",
            remedy="List names or numbers, as in SIGWINCH,35, or write none.",
        )
    return number
