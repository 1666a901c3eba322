"""Follows an operation from its call to its end, whether it blocks or makes a request."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rte.mpi.base.constants import ERR_BUFFER
from rte.mpi.base.errors import Error, error
from rte.mpi.binding.buffers.region import Region
from rte.mpi.binding.requests.operation import Operation
from rte.mpi.binding.requests.request import Request
from rte.mpi.binding.requests.status import Status
from rte.mpi.checks.contents import checksum
from rte.mpi.comm.communicator import Comm, Topocomm
from rte.mpi.hooks.interception import Call, intercept
from rte.mpi.io.file import File
from rte.mpi.rma.win import Win

_active: dict["Watched", None] = {}  # in order


def finding(code: int, text: str) -> Error:
    return error(code, f"mpi_check: {text}")


class Watch:
    """One concern about one operation. A persistent one begins and ends many times."""

    operation: Operation | None = None  # unless the call blocks

    def begin(self) -> None:
        """The operation is about to start."""

    def is_satisfied(self) -> bool:
        """Whether the operation may count as done."""
        return True

    def notice_done(self) -> None:
        """From now on the program could know that the operation is done."""

    def end(self, status: Status, failure: BaseException | None) -> None:
        """Raise what was found. The operation's own `failure` is raised otherwise."""

    def forget(self) -> None:
        """The operation is over, or out of our sight."""


class Unchanged(Watch):
    """A send buffer must stay as it is until its request is complete."""

    def __init__(self, call: Call, region: Region, whither: str = "") -> None:
        self._call, self._region, self._whither = call, region, whither

    def begin(self) -> None:
        self._before = self._after = checksum(self._region)

    def notice_done(self) -> None:
        self._after = checksum(self._region)

    def end(self, status: Status, failure: BaseException | None) -> None:
        if self._after != self._before:
            raise finding(
                ERR_BUFFER,
                f"the buffer of {self._call}{self._whither} changed before the request was "
                "complete; wait first, or send a copy",
            )


def run(call: Call, watches: Sequence[Watch]) -> Any:
    """Make the call under these watches."""
    if makes_request(call.name):
        return _run_as_request(call, watches)
    status = call.arguments.get("status") or Status()
    if "status" in call.arguments:
        call.arguments["status"] = status
    try:
        for watch in watches:
            watch.begin()
        return _conclude(call.proceed, status, watches)
    finally:
        for watch in watches:
            watch.forget()


def makes_request(name: str) -> bool:
    return name.endswith("_init") or (name[0] in "Ii" and not name.endswith("probe"))


def _run_as_request(call: Call, watches: Sequence[Watch]) -> Request:
    is_persistent = call.name.endswith("_init")
    try:
        for watch in () if is_persistent else watches:
            watch.begin()
        request: Request = call.proceed()
    except BaseException:
        for watch in watches:
            watch.forget()
        raise
    request._state = Watched(request._state, call, watches)
    return request


def _conclude(last_step: Any, status: Status, watches: Sequence[Watch]) -> Any:
    try:
        result = last_step()
    except Exception as failure:
        for watch in watches:
            watch.end(status, failure)
        raise
    for watch in watches:
        watch.end(status, None)
    return result


class Watched(Operation):
    """Stands in for the operation behind a request."""

    def __init__(self, inner: Operation, call: Call, watches: Sequence[Watch]) -> None:
        self._inner, self._watches, self._noticed = inner, watches, False
        self.call, self.active, self.persistent = str(call), inner.active, inner.persistent
        self.can_give_back, self.made_by = inner.can_give_back, f"{call.name} at {call.place}"
        for watch in watches:
            watch.operation = inner
        if self.active:
            _active[self] = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def start(self) -> None:
        for watch in self._watches:
            watch.begin()
        self._inner.start()
        self.active, self._noticed, _active[self] = True, False, None

    def is_done(self) -> bool:
        if not self._noticed and all(watch.is_satisfied() for watch in self._watches):
            self._noticed = self._inner.is_done()
            for watch in self._watches if self._noticed else ():
                watch.notice_done()
        return self._noticed

    def report(self, status: Status) -> None:
        self._inner.report(status)

    def finish(self) -> Any:
        self._inner.report(status := Status())
        self._inner.active = False
        try:
            return _conclude(self._inner.finish, status, self._watches)
        finally:
            self._forget()

    def cancel(self) -> None:
        self._inner.cancel()

    def withdraw(self) -> None:
        if self.can_give_back:  # nothing is left to wait for
            self._forget()
        self._inner.withdraw()

    def forgo_result(self) -> None:
        self._inner.forgo_result()

    def abandon(self) -> None:
        self._forget()
        self._inner.abandon()

    def waits(self) -> list[Any]:
        return self._inner.waits()

    def _forget(self) -> None:
        _active.pop(self, None)
        for watch in self._watches:
            watch.forget()


def install() -> None:
    """Follow the requests that no other check does, so that none is left over unseen."""
    others = {
        Comm: ["Psend_init", "Precv_init", "Iflush_buffer"],
        Topocomm: [name for name in dir(Topocomm) if "eighbor_" in name and makes_request(name)],
        Win: ["Rput", "Rget", "Raccumulate", "Rget_accumulate"],
        File: [name for name in dir(File) if name.startswith(("Iread", "Iwrite"))],
    }
    for kind, names in others.items():
        for name in names:
            intercept(kind, name, lambda call: _run_as_request(call, ()))


def leftovers() -> list[str]:
    return [
        f"the request of {call} was never waited for or freed" + f" ({times} times)" * (times > 1)
        for call, times in Counter(watched.call for watched in _active).items()
    ]
