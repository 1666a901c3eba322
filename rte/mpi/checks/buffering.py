"""Finds sends that work only if they are buffered, by buffering none.

Such a program then deadlocks, and mpirun's report explains why. Where mpirun cannot see a deadlock,
as when a rank polls, a notice names the send.
"""

import os
import time

from rte.mpi.base import parameters, threads
from rte.mpi.binding.requests import p2p_methods
from rte.mpi.checks.watches import Watch, makes_request
from rte.mpi.hooks.interception import Call

_STANDARD_SENDS = {"Send", "Rsend", "Isend", "Irsend", "Send_init", "Rsend_init", "send", "isend"}
_DEFAULT_PATIENCE = 30.0  # seconds

_waiting_since: dict["_LongWait", float] = {}
_patience = 0.0


class _LongWait(Watch):
    """A request counts as waiting from when it is first tested."""

    def __init__(self, call: Call) -> None:
        self.call = call

    def begin(self) -> None:
        if not makes_request(self.call.name):
            _waiting_since[self] = time.monotonic()

    def is_satisfied(self) -> bool:
        _waiting_since.setdefault(self, time.monotonic())
        return True

    def notice_done(self) -> None:
        self.forget()

    def forget(self) -> None:
        _waiting_since.pop(self, None)


def watches_for(call: Call) -> list[Watch]:
    return [_LongWait(call)] if _patience and call.name in _STANDARD_SENDS else []


def install() -> None:
    global _patience
    if not parameters.flag("mpi_check_buffering", True):
        return
    p2p_methods.stop_buffering()
    _patience = float(parameters.parameter("mpi_check_send_warning") or _DEFAULT_PATIENCE)
    if _patience:
        threads.start_service(_name_long_waits)


def _name_long_waits() -> None:
    named: set[str] = set()
    while True:
        time.sleep(_patience / 10)
        for watch, since in _waiting_since.copy().items():
            is_pending = watch.operation is None or watch.operation.waits()
            if is_pending and time.monotonic() - since > _patience and str(watch.call) not in named:
                named.add(str(watch.call))
                notice = (
                    f"mpi_check: {watch.call} has waited {_patience:g} s for rank "
                    f"{watch.call.arguments['dest']} to receive, because mpi_check buffers no "
                    "sends. If that rank is only busy, all is well. If the job is stuck, post the "
                    "receive earlier, or use Bsend.\n"
                )
                os.write(2, os.fsencode(notice))
