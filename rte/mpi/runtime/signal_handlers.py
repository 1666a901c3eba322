"""Tells whether a signal is to come whose handler could end a wait. Only Python's can call MPI."""

import _signal  # type: ignore[import-not-found]
import os

from rte.protocol.pmi_wire import VISIT_SIGNAL

_INTERVAL_TIMERS = {
    _signal.ITIMER_REAL: _signal.SIGALRM,
    _signal.ITIMER_VIRTUAL: _signal.SIGVTALRM,
    _signal.ITIMER_PROF: _signal.SIGPROF,
}
_REQUESTS_TO_END = {_signal.SIGHUP, _signal.SIGINT, _signal.SIGQUIT, _signal.SIGTERM}

ignored_modules: set[str] = set()  # their handlers only fail a test, as a deadlock would


def expected_signals() -> list[str]:
    """Return a phrase for each source within the rank. Nobody can tell what others will send."""
    handled = {number for number in range(1, _signal.NSIG) if _may_help(_signal.getsignal(number))}
    timed = {number for timer, number in _INTERVAL_TIMERS.items() if _signal.getitimer(timer)[0]}
    sources = []
    if handled & (timed | _signals_of_posix_timers()):
        sources.append("a timer")
    if handled - _REQUESTS_TO_END - {VISIT_SIGNAL} and _has_children():
        sources.append("a signal from a child process")
    if _signal.SIGIO in handled:
        sources.append("a handler of SIGIO")
    return sources


def _may_help(handler: object) -> bool:
    return callable(handler) and getattr(handler, "__module__", None) not in ignored_modules


def _signals_of_posix_timers() -> set[int]:
    """The kernel does not say which of them are armed."""
    try:
        with open("/proc/self/timers", "rb") as timers:
            lines = [line for line in timers if line.startswith(b"signal:")]
    except FileNotFoundError:  # it is an option of the kernel's build
        return set()
    return {int(line.removeprefix(b"signal:").partition(b"/")[0]) for line in lines}


def _has_children() -> bool:
    """Those that have ended do not count, as WEXITED is not asked for."""
    try:
        os.waitid(os.P_ALL, 0, os.WSTOPPED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True
