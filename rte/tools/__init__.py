"""Watch a program's MPI calls with a class of your own, as PMPI lets a library do in C.

    class Sizes(rte.tools.Tool):
        def sent(self, message):
            print(message.size, "bytes to rank", message.world_peer)

``mpirun --tool module:Sizes`` makes one on every rank. docs/reference/tools.md is the manual.
The names in ``__all__`` are public, and this package's modules are not.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rte.mpi.comm.communicator import Comm

__all__ = ["Call", "Message", "Tool", "region"]

_hooks: Any = None  # the engine's, once a tool is on


def __dir__() -> list[str]:
    return __all__


class Call:
    """One MPI call. `Tool.begin` and `Tool.end` get the same object, which is read-only."""

    name: str
    """As in the program for functions, communicators and requests; otherwise like ``Win.Put``."""
    comm: Comm | None
    """That of the call or its one request, unless freed. A window or a file has a private one."""
    peer: int | None
    """The dest, source, root or target. At the end, a wildcard has become the rank found."""
    tag: int | None
    sent: int
    """Bytes, known at the end."""
    received: int
    """Bytes, known at the end. Those of an Irecv count in the call that completes it."""
    requests: int
    """How many the call was given."""
    file: str
    line: int
    time: float
    """`MPI.Wtime` at the begin, and later at the end."""


class Message:
    """One of the program's point-to-point messages."""

    comm: Comm | None
    """None if it has been freed."""
    peer: int
    """The other end's rank in `comm`, or in its remote group."""
    world_peer: int | None
    """The same in COMM_WORLD; None for a process of another job."""
    tag: int
    size: int
    """Bytes: the count times the datatype's size, or the length of a pickle."""
    time: float


class Tool:
    """Override what you need. A tool may call MPI itself, and no tool sees those calls."""

    def begin(self, call: Call) -> None:
        """The program has made a call."""

    def end(self, call: Call) -> None:
        """The call is about to return, or to raise."""

    def sent(self, message: Message) -> None:
        """A send has started."""

    def received(self, message: Message) -> None:
        """A receive has completed: in Recv, or in a Wait or Test."""

    def enter_region(self, name: str) -> None:
        """The program has entered a `region`."""

    def exit_region(self, name: str) -> None:
        """The program has left a `region`."""

    def finalize(self) -> None:
        """The rank is in Finalize, called or implied. MPI still works."""


class region:
    """Marks a phase of the program: ``with region("solve"):``. With no tool on, it does nothing."""

    __slots__ = ("_name", "_open")

    def __init__(self, name: str) -> None:
        self._name = str(name)
        self._open: list[object] = []

    def __enter__(self) -> None:
        self._open.append(_hooks and _hooks.open_region(self._name, sys._getframe(1)))

    def __exit__(self, *_: object) -> None:
        if call := self._open.pop():
            _hooks.close(call)
