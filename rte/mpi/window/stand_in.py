"""The thread that moves a rank's messages while the program computes, for as long as others may
send orders to one of its windows. At exit, the wait for the other ranks takes over.
"""

import _thread

from rte.mpi import environment
from rte.mpi.engine import progress
from rte.mpi.threads import start_service

_windows: set[object] = set()
_changing = _thread.allocate_lock()
_thread_at_work: progress.StandIn | None = None


def need(window: object) -> None:
    global _thread_at_work
    with _changing:
        _windows.add(window)
        if _thread_at_work is None:
            _thread_at_work = progress.StandIn()
            start_service(_thread_at_work.run)
            environment.last_duties.append(_dismiss)


def drop(window: object) -> None:
    with _changing:
        _windows.discard(window)
        if _thread_at_work and not _windows:
            environment.last_duties.remove(_dismiss)
            _dismiss()


def _dismiss() -> None:
    global _thread_at_work
    assert _thread_at_work
    _thread_at_work.stop()
    _thread_at_work = None
