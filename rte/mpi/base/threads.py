"""The runtime's own threads, which must not be taken for the program's."""

import _signal  # type: ignore[import-not-found]
import _thread
from collections.abc import Callable

services: set[int] = set()
_FAULTS = {_signal.SIGBUS, _signal.SIGFPE, _signal.SIGILL, _signal.SIGSEGV}


def start_service(function: Callable[..., object], *args: object) -> None:
    """Run a function in a thread that `threading` does not list and exit does not wait for."""
    begun = _thread.allocate_lock()
    begun.acquire()

    def run() -> None:
        services.add(_thread.get_ident())
        begun.release()
        try:
            function(*args)
        finally:
            services.discard(_thread.get_ident())

    start_without_signals(lambda: _thread.start_new_thread(run, ()))
    begun.acquire()  # before Python 3.11.6, a thread that begins during the exit crashes


def start_without_signals(start: Callable[[], object]) -> None:
    """A signal that our thread took would not wake the program, and would pass by its mask."""
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
    try:
        _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals() - _FAULTS)
        start()
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
