"""The thread that moves a rank's messages while the program computes.

It runs as long as others may send orders to one of the rank's windows. At exit, the wait for the
other ranks takes over from it.
"""

import _thread

from rte.mpi import environment
from rte.mpi.engine import progress
from rte.mpi.engine.site import STILL_HERE, Site
from rte.mpi.threads import start_service

_windows: set[Site] = set()
_at_work: list[progress.StandIn] = []  # one, while there are windows
_changing = _thread.allocate_lock()


def need(window: Site) -> None:
    with _changing:
        if not _windows:
            _at_work.append(progress.StandIn())
            start_service(_at_work[0].run)
            environment.last_duties.append(_hand_over)
        _windows.add(window)


def drop(window: Site) -> None:
    with _changing:
        if _windows == {window}:
            environment.last_duties.remove(_hand_over)
            _at_work.pop().stop()
        _windows.discard(window)


def _hand_over() -> None:
    """Once the program has ended nobody can answer a call, so call all who may yet need to."""
    for window in _windows:
        for rank, member in enumerate(window.channel.local):
            if not member.is_neighbour and member.descriptor < 0:
                window.signal(rank, STILL_HERE)
    _windows.clear()
    _at_work.pop().stop()
