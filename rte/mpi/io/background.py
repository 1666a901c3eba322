"""Nonblocking file access."""

import threading
from collections.abc import Callable

from rte.mpi.base.threads import start_without_signals
from rte.mpi.binding.core import clock, progress
from rte.mpi.binding.requests.operation import Operation
from rte.mpi.binding.requests.status import Status
from rte.mpi.io.state import FileState

_WORTH_A_THREAD = 256 << 10  # bytes; less is moved before the call returns


class Access(Operation):
    """Runs ``move``, which returns a number of bytes, in a thread if there are many to move."""

    def __init__(self, file: FileState, move: Callable[[], int], size: int) -> None:
        self._file = file
        self._moved = 0
        self._failure: Exception | None = None
        self._ended = False
        if size < _WORTH_A_THREAD or clock.is_simulated():
            self._run(move)
        else:
            thread = threading.Thread(target=self._run, args=[move], name="rte file access")
            start_without_signals(thread.start)
            file.threads.add(thread)
            file.threads -= {each for each in file.threads.copy() if not each.is_alive()}

    def _run(self, move: Callable[[], int]) -> None:
        try:
            self._moved = move()
        except Exception as failure:  # kept for whoever waits
            self._failure = failure
        self._ended = True
        progress.wake()

    def is_done(self) -> bool:
        return self._ended

    def report(self, status: Status) -> None:
        super().report(status)
        status.count = self._moved

    def finish(self) -> None:
        if self._failure:
            with self._file:
                raise self._failure
