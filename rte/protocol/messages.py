"""Every message between the head and a daemon. `rte.protocol.link` carries them as JSON.

A field holds only what JSON can, and a tuple arrives as a list. A `rank_id` is unique among all
worlds of a job.
"""

from __future__ import annotations

from rte.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any, Generic, TypedDict, TypeVar

    from rte.protocol.plan import HostPlan, SharedPlan

    Result = TypeVar("Result")
    Refusal = tuple[str, str, int]  # why ranks cannot start, the remedy, and mpirun's status

    class PortOffer(TypedDict):
        port: int
        token: str  # what the port answers, so that a caller knows it from another host's
        candidates: Sequence[str]  # the host's addresses

    class WorldLayout(TypedDict):
        hosts: Sequence[str]
        host_of_rank: Sequence[int]
        app_of_rank: Sequence[int]

    class RankRow(TypedDict):
        id: int
        pid: int
        waiting: Mapping[str, Any] | None  # the report on its status page, if it is blocked

    # A rank's id, pid, bytes of memory, seconds and percent of CPU, and the index of its place.
    UsageRow = tuple[int, int, int, float, int, int]

    class Usage(TypedDict):
        places: Sequence[Mapping[str, Any] | None]  # where ranks are blocked, as on a status page
        rows: Sequence[UsageRow]

    class _Answered(Generic[Result]): ...

else:

    class _Answered:
        def __class_getitem__(cls, _):
            return cls


BY_NAME: dict[str, type[Message]] = {}


class Message(Record):
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        BY_NAME[cls.__name__] = cls


class Call(Message, _Answered["Result"]):
    """A message that gets one answer, of the type in brackets."""

    def answer(self, result: Result) -> None:
        vars(self)["send_answer"](result)  # the link has put it there


# From the head


class Probe(Call["Mapping[str, Any]"]):
    """Send the host's CPUs and GPUs."""


class OfferPort(Call["PortOffer | str"]):
    """Keep a port for rank 0 of torch.distributed, or say why there is none."""

    port: int  # 0 is any
    answers: bool  # other hosts are going to try it
    include: str
    exclude: str


class TryPort(Call["Sequence[str]"]):
    """Say at which of its addresses the port answers."""

    offer: PortOffer


class Outline(Message):
    """It comes just before `Prepare`, and apart so that a tree carries one copy for many hosts."""

    plan: SharedPlan


class Prepare(Call["Refusal | None"]):
    """Fork a world's ranks, and leave them waiting."""

    plan: HostPlan


class Release(Call["Refusal | None"]):
    world: int


class Cancel(Message):
    world: int


class LeaveFence(Message):
    world: int
    values: Mapping[str, str]  # the new ones of all hosts, but for those that are held back
    held_back: int = 0  # the version of those, if there are any; `LookUp` fetches them


class Credit(Message):
    """So many more bytes of stdout or stderr may be sent."""

    kind: int
    size: int


class Signal(Message):
    number: int


class Pause(Call[None]):
    pass


class Resume(Call[None]):
    pass


class Watch(Message):
    """Take the head for dead after so many seconds of silence. With 0, wait for ever."""

    timeout: float
    by_ssh: bool


class Ping(Call[None]):
    pass


class LimitMemory(Call[bool]):
    """Answer if the host's ranks ever use more than so many bytes."""

    limit: int


class Survey(Call["Sequence[int] | None"]):
    """Sum up the ranks' counts of sleeps and frames; None unless all are blocked in MPI."""


class Describe(Call["Sequence[RankRow]"]):
    pass


class Measure(Call["Usage"]):
    pass


class Stacks(Call["Mapping[str, Sequence[int]]"]):
    """Say which ranks have each stack. Their ids count from the host's first, so hosts can agree.

    A stack is JSON: where the rank is blocked, and its threads, or null if it is not Python.
    """


class Visit(Call[str]):
    """Have a rank stop in the debugger. The answer is why it cannot, or empty."""

    rank_id: int


class Interrupt(Message):
    """Ctrl-C, for the command that a debugger is running."""

    rank_id: int
    session: int


class Stop(Call[None]):
    """Signal the ranks, and kill what is left after the grace period."""

    number: int  # 0 is no signal
    grace: float


class Expel(Message):
    """Kill a rank that has failed, but has not exited."""

    rank_id: int


class Failed(Message):
    """For every rank. This and the next two are explained in `rte.protocol.recovery`."""

    processes: Sequence[tuple[str, int]]  # the job and rank of each


class Revoked(Message):
    members: str
    context: int


class Agreed(Message):
    members: str
    context: int
    number: int
    flags: Sequence[int]
    failures: int
    is_unacknowledged: bool


class StartLog(Message):
    """Send `Logged` from now on."""


# From a daemon


class Joined(Message):
    """A rank has called Init."""

    rank_id: int
    mpi: str


class Ready(Message):
    """Its Init is over. Only a job that outlives a failure is told."""

    rank_id: int


class Revoking(Message):
    rank_id: int
    members: str
    context: int


class Agreeing(Message):
    """The requests of a host's members. Each is a rank's id, group, flag and acknowledgements."""

    members: str
    context: int
    number: int
    votes: Sequence[Sequence[int]]


class EnterFence(Message):
    world: int
    values: Mapping[str, str]  # this host's new ones


class LookUp(Call["Mapping[str, str]"]):
    """Send the values of a block of ranks, which `LeaveFence` has held back."""

    world: int
    version: int
    block: int


class AskLayout(Call["WorldLayout"]):
    world: int


class Unserved(Message):
    """A rank cannot join the job."""

    rank_id: int
    reason: str
    remedy: str


class Request(Call[str]):
    """A rank's PMI request that only the head can serve. The answer is the line to reply with."""

    rank_id: int
    request: Mapping[str, str]


class Prompt(Call["Mapping[str, Any]"]):
    """A request of a rank's debugger, as `rte.protocol.debugging` describes."""

    rank_id: int
    session: int
    request: Mapping[str, Any]


class LeftDebugger(Message):
    rank_id: int
    session: int


class AskTracePlace(Call["Mapping[str, str] | None"]):
    """The answer has the `path` of the rank's file, or `collected` if records go by the link."""

    rank_id: int


class Fed(Message):
    """How many bytes of stdin the fastest and the slowest rank have read."""

    most: int
    least: int | None  # None once no rank can read


class Awaits(Message):
    """A rank's program has ended, but Python waits for a thread or a process."""

    rank_id: int
    what: str
    status: int


class Raised(Message):
    rank_id: int
    kind: str
    text: str
    fatal: bool  # it ends the rank, and not only a process of it


class Aborted(Message):
    rank_id: int
    request: Mapping[str, str]


class Vanished(Message):
    """A rank's program has died behind a wrapper that lives on."""

    rank_id: int
    crash: str


class Exited(Message):
    rank_id: int
    code: int
    finalized: bool
    out_of_memory: bool
    crash: str
    moments: Mapping[str, float]


class Notice(Message):
    text: str


class Logged(Message):
    text: str


class Signalled(Message):
    """The daemon was told to end."""

    number: int
    by_scheduler: bool = False


class Reaped(Message):
    """No process is left, but for those that could not be killed."""

    survivors: Sequence[int]
    cpu_seconds: float
    peak_bytes: int


class Alive(Message):
    """Sent into a silence, since only a sender learns that its connection has been reset."""


class Done(Message):
    """No output is left."""


if TYPE_CHECKING:
    AboutRank = (
        Joined | Ready | Revoking | Unserved | Request | AskTracePlace
        | Prompt | LeftDebugger | Awaits | Raised | Aborted | Vanished | Exited
    )  # fmt: skip
