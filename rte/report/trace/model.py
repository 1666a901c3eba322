"""A trace in memory. Ranks are world ranks, and times are seconds since the first Init began."""

import os
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Kind = Literal[
    "p2p",  # sends, receives and probes, and the calls that make or start requests for them
    "completion",  # every form of Wait and Test
    "collective",  # blocking, nonblocking and persistent
    "communicator",  # the other methods of a communicator: Split, Get_rank, Free
    "window",
    "file",
    "environment",  # Init and Finalize
    "local",  # all the rest, which never waits for another rank
    "region",
]


class Site(NamedTuple):
    """A function, or a region's name, at one line. `file` is empty for an implied call."""

    name: str
    kind: Kind
    file: str
    line: int
    caller: str  # the program's function


@dataclass(slots=True, eq=False)
class Communicator:
    """All members share one object. A member of another job is None."""

    name: str
    ranks: tuple[int | None, ...]
    remote: tuple[int | None, ...]  # an intercommunicator's other group


@dataclass(slots=True, eq=False)
class Call:
    """An MPI call or a region. Those of one thread nest."""

    rank: int
    thread: int  # 0 for the one that called Init
    site: Site
    start: float
    comm: Communicator | None
    peer: int | None  # dest, source, root or target; for a wildcard, the one found
    tag: int | None  # for Pcontrol, the level
    requests: int  # how many it was given
    end: float = 0.0
    finished: bool = False  # if not, the rank ended in it, and `end` is that of the trace
    sent: int = 0  # bytes
    received: int = 0
    collective: int = 0  # if not 0, the members' calls with this `comm` and number are one
    completes: tuple["Call", ...] = ()  # the calls that started the requests which it completed


@dataclass(slots=True, eq=False)
class Message:
    """Both ends of a message. A call is None if it was not recorded, as under ``await``."""

    source: int
    dest: int
    tag: int
    size: int
    comm: Communicator
    internal: bool  # the runtime's own, as within a collective
    sent_at: float
    send: Call | None
    received_at: float = 0.0
    receive: Call | None = None  # the call that completed the receive: Recv, or a Wait or Test
    post: Call | None = None  # the call that began it: Recv, Irecv or Start


class Frame(NamedTuple):
    """A line of a Python function."""

    function: str  # its qualified name
    file: str
    first: int  # the function's first line
    line: int

    @property
    def identity(self) -> tuple[str, str, int]:
        """The same for a function on all hosts, which may keep its file in different places."""
        return self.function, os.path.basename(self.file), self.first

    @property
    def is_top_level(self) -> bool:
        return self.function == "<module>"


Stack = tuple[Frame, ...]  # from the outermost


@dataclass(slots=True)
class StackSample:
    time: float
    seconds: float  # since the sample before
    queued: float | None  # of those, without a core; None if the kernel does not tell
    asleep: bool  # or blocked
    call: str  # the MPI function under way, if any
    stack: Stack


@dataclass(slots=True, eq=False)
class RankTrace:
    number: int
    host: str = ""  # empty if the rank left no records
    clock: str = ""  # ranks with the same read the same clock
    cpus: tuple[int, ...] = ()  # those that it may run on
    calls: list[Call] = field(default_factory=list)  # by start
    regions: list[Call] = field(default_factory=list)
    samples: list[StackSample] = field(default_factory=list)
    start: float = 0.0
    end: float = 0.0
    complete: bool = False  # it reached Finalize, called or implied


@dataclass(slots=True, eq=False)
class Trace:
    ranks: list[RankTrace]
    messages: list[Message]  # by `sent_at`
    unreceived: list[Message]  # sent, with no record of a receive
    communicators: list[Communicator]
    simulated: bool
    job: dict[str, Any]  # rte-trace.json, or nothing if another launcher ran the job

    @property
    def end(self) -> float:
        return max(rank.end for rank in self.ranks)
