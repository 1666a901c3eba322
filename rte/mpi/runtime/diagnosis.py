"""Says what a rank waits for once it has waited long, in the form of rte.protocol.status_page."""

from __future__ import annotations

import _thread
import marshal
import os
import sys
import time
from types import FrameType

from rte import mpi
from rte.mpi.base import pmi_session, threads
from rte.mpi.base.constants import ERR_OTHER, ERR_PROC_ABORTED
from rte.mpi.base.errors import error
from rte.mpi.binding.core import progress
from rte.mpi.binding.core.handle import Handle
from rte.mpi.binding.core.process import Process
from rte.mpi.binding.requests.operation import Operation
from rte.mpi.runtime import c_library, signal_handlers, unwinding

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_RUNTIME = mpi.__path__[0] + os.sep
_MOST_WAITS = 16
_LONGEST_PATH = 2000  # characters; a report that the page cuts off cannot be read
_STEADY_FORMAT = 2  # in later ones, equal reports can differ in their bytes
_TIME_FOR_OTHER_CAUSE = 1.5  # seconds; sooner, the launcher may yet tell why a peer went

outside: dict[object, str] = {}  # what beyond the job could end a wait, each with a phrase for it
any_thread_may_call: Callable[[], bool] = bool  # set by `environment`, which knows the level
_lost_since: dict[Process, float] = {}


def describe_wait(subject: Any, call: str) -> bytes | None:
    """`subject` is an Operation or a sequence of requests. None keeps the status page blank."""
    operations = operations_in(subject)
    waits = [(*wait, each) for each in operations for wait in each.waits()]
    if _thread.get_ident() in threads.services:
        return None
    _check_other_jobs(operations)
    frames = sys._current_frames()
    del frames[_thread.get_ident()]  # a cycle, which would keep all callers' variables alive
    if not _speaks_for_rank(frames):
        return None
    call, frame = _users_call(call, sys._getframe().f_back)
    call, caller = _c_call(call)
    wakers = _wakers(frames)
    if not pmi_session.registry and not wakers:
        why = "this process is alone in its job"
        if any(wait[0] == "unbuffered send" for wait in waits):
            why = "mpi_check buffers no sends, so post the receive first"
        raise error(ERR_OTHER, f"{call} would wait for ever: {why}")
    comm_state = next((each.comm_state for each in operations if hasattr(each, "comm_state")), None)
    return _encode(
        call=call,
        c=caller,
        file=frame and _file_of(frame),
        line=frame and frame.f_lineno,
        comm=str(comm_state.name) if comm_state else "",
        waits=[
            {"kind": kind, "peer": peer and peer.world_rank, "tag": tag, "bytes": size}
            | _origin_of(operation)
            for kind, peer, tag, size, operation in waits[:_MOST_WAITS]
        ],
        wakers=wakers,
        open=bool(outside),
        exception=unwinding.describe(unwinding.find(frame)),
    )


def _origin_of(operation: Operation) -> dict[str, object]:
    """Only mpi_check knows which call has made a request."""
    return {"origin": origin} if (origin := getattr(operation, "made_by", None)) else {}


def describe_finalize() -> None:
    """Write the report ahead of time, since Python may be gone when the wait begins."""
    _, frame = _users_call("", sys._getframe().f_back)
    file, line = (_file_of(frame), frame.f_lineno) if frame else (None, None)
    cause = unwinding.find(frame)
    text = "" if isinstance(cause, SystemExit) and not cause.code else unwinding.describe(cause)
    call, caller = _c_call("Finalize")
    progress.write_report(
        _encode(text, call=call, c=caller, file=file, line=line, comm="", waits=[], wakers=[])
    )


def _c_call(call: str) -> tuple[str, dict[str, object] | None]:
    """If compiled code has called the C library, return that call's name and its caller."""
    if not c_library.attached:
        return call, None
    from rte.mpi.runtime import c_caller

    name, caller = c_caller.call_under_way()
    if caller is None:
        return name or call, None
    binary, offset, function = caller
    return name or call, {"binary": binary, "offset": offset, "function": function[:_LONGEST_PATH]}


def _file_of(frame: FrameType) -> str:
    return frame.f_code.co_filename[-_LONGEST_PATH:]


def _encode(exception: str, **report: object) -> bytes:
    if exception:
        report["exception"] = exception
    if progress.is_out_of_credit():
        report["holds"] = progress.MOST_ON_LOAN
    unmatched = [{"peer": peer.world_rank, "tag": tag} for peer, tag in progress.list_unmatched()]
    return marshal.dumps({**report, "unmatched": unmatched}, _STEADY_FORMAT)


def operations_in(subject: Any) -> list[Operation]:
    if isinstance(subject, Operation):
        return [subject]
    states = (each._state if isinstance(each, Handle) else each for each in subject)
    return [state for state in states if state is not None and state.active]


def _users_call(call: str, frame: FrameType | None) -> tuple[str, FrameType | None]:
    """The outermost of our frames is the method that the program called."""
    while frame and frame.f_code.co_filename.startswith(_RUNTIME):
        call, frame = frame.f_code.co_name, frame.f_back
    return call, frame


def _speaks_for_rank(frames: dict[int, FrameType]) -> bool:
    """A thread that listens while the main one works is no sign of trouble."""
    threading = sys.modules.get("threading")
    if threading is None or threading.main_thread().ident == _thread.get_ident():
        return True
    main = frames.get(threading.main_thread().ident)
    return main is None or main.f_code.co_filename == threading.__file__


def _wakers(frames: dict[int, FrameType]) -> list[str]:
    wakers = sorted(set(outside.copy().values()))
    if frames.keys() - threads.services:
        wakers.append("another Python thread")
    elif c_library.attached and any_thread_may_call() and _count_threads() > 1:
        wakers.append("another thread")
    return wakers + signal_handlers.expected_signals()


def _count_threads() -> int:
    """Count the program's, those of C too."""
    count = -len(threads.services)
    for task in os.listdir("/proc/self/task"):
        try:
            with open(f"/proc/self/task/{task}/comm", "rb") as name:
                count += name.read() not in (b"rte-progress\n", b"rte-sampler\n")
        except OSError:  # it has just ended
            continue
    return count


def _check_other_jobs(operations: list[Operation]) -> None:
    """Raise if all that could end the wait are processes of other jobs that have ended."""
    hopes: list[Process] = []
    for operation in operations:
        comm_state, peers = (
            getattr(operation, "comm_state", None),
            [w[1] for w in operation.waits()],
        )
        if comm_state and comm_state.is_inter and peers == [None]:
            peers = comm_state.remote
        if not peers or any(peer is None or peer.world_rank is not None for peer in peers):
            return
        hopes += filter(None, peers)
    if alive := next((peer for peer in hopes if not peer.gone), None):
        alive.connect()  # without a connection, we would not see it end
    elif hopes:
        since = max(_lost_since.setdefault(peer, time.monotonic()) for peer in hopes)
        if time.monotonic() - since > _TIME_FOR_OTHER_CAUSE:
            detail = f"this call needs rank {hopes[0].rank} of a connected job, which has ended"
            raise error(ERR_PROC_ABORTED, detail)
