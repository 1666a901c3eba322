"""What a job asks for, what it is given, and how it can end.

A *job* is one submission. It has one *task*, or one for each index of an array.
"""

from __future__ import annotations

import re

from rte.base.errors import UsageError, quoted
from rte.base.record import Record
from rte.base.text import folded, whole

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

LOCAL, SLURM = "local", "slurm"
MAX_TASKS = 100_000
NO_INDEX = -1  # of the only task of a job that is no array

PENDING, RUNNING = ACTIVE = "pending", "running"
COMPLETED, FAILED, TIMEOUT, CANCELLED, LOST = "completed", "failed", "timeout", "cancelled", "lost"
STATUS = {TIMEOUT: 110, LOST: 125, CANCELLED: 143}  # the first and the last as mpirun exits
REQUEUED = "requeued"  # how a run ends whose task asked to go back into the queue; no task's state

# What a job can wait for, as Slurm's --dependency spells it, and the field of `Request` for each.
SUCCESS, ANY, FAILURE, EACH, START = "afterok", "afterany", "afternotok", "aftercorr", "after"
WAITS = {
    SUCCESS: "after",
    ANY: "after_any",
    FAILURE: "after_failure",
    EACH: "after_each",
    START: "after_start",
}


class Need(Record):
    """What one task takes. `cpus`, `gpus` and `memory` are for each rank."""

    ranks: int = 1
    nodes: int | None = None
    cpus: int = 1
    gpus: int = 0
    memory: int = 0  # bytes
    seconds: float | None = None
    ranks_per_host: int | None = None  # at most
    host_gpus: int = 0  # these two are for each host, however many ranks it has
    host_memory: int = 0
    exclusive: bool = False  # it shares no host
    hosts: tuple[str, ...] = ()  # if there are any, it runs only on these
    exclude: tuple[str, ...] = ()

    def memory_for(self, ranks: int) -> int:
        """Return what it may use on a host that has so many of its ranks; 0 is no limit."""
        return ranks * self.memory + self.host_memory

    def ranks_on(self, seat: Seat) -> int:
        """Return for how many ranks a seat has memory. As in Slurm, a whole host's CPUs count."""
        return len(seat.cores) // self.cpus if self.exclusive else seat.ranks


class EarlySignal(Record):
    """A warning that the time limit is near."""

    number: int
    seconds: float  # before the limit
    ranks_only: bool = False  # even a script that traps it is passed over


class Array(Record):
    spans: tuple[range, ...]
    limit: int | None = None  # on how many tasks run at once

    def indexes(self) -> list[int]:
        return sorted({index for span in self.spans for index in span})


class Request(Record):
    """The options of ``rte submit``."""

    ranks: int | None = None
    nodes: int | None = None
    cpus_per_rank: int = 1
    gpus_per_rank: int = 0
    mem_per_rank: int = 0
    time: float | None = None
    name: str | None = None
    output: str | None = None
    after: tuple[str, ...] = ()
    array: Array | None = None
    retries: int = 0
    exports: tuple[str, ...] = ()
    on: str | None = None
    via: str | None = None
    partition: str | None = None
    account: str | None = None
    directives: tuple[str, ...] = ()
    template: str | None = None
    settings: tuple[tuple[str, str], ...] = ()
    after_any: tuple[str, ...] = ()
    after_failure: tuple[str, ...] = ()
    after_each: tuple[str, ...] = ()
    hold: bool = False
    priority: int = 0
    signal: EarlySignal | None = None
    requeues: int = 0
    hosts: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    torch: bool = False
    ship: bool = False
    live_code: bool = False
    # Only a Slurm script can ask for these.
    after_start: tuple[str, ...] = ()
    singleton: bool = False  # it waits for the earlier jobs of its name
    begin: float | None = None  # the moment before which it does not start
    rerunnable: bool = False  # if it is lost it runs again, even without retries
    ranks_per_host: int | None = None
    gpus_per_host: int = 0
    mem_per_host: int = 0
    exclusive: bool = False
    append: bool = False  # to its output, which an array's tasks may then share
    sbatch: dict[str, Any] | None = None

    def need(self) -> Need:
        ranks = self.ranks or self.nodes or 1
        if self.nodes and self.nodes > ranks:
            raise UsageError(
                f"--nodes {self.nodes} would leave a host with none of the job's -n {ranks} ranks.",
                remedy="-n counts the ranks of all hosts together.",
            )
        return Need(
            ranks,
            self.nodes,
            cpus=self.cpus_per_rank,
            gpus=self.gpus_per_rank,
            memory=self.mem_per_rank,
            seconds=self.time,
            ranks_per_host=self.ranks_per_host,
            host_gpus=self.gpus_per_host,
            host_memory=self.mem_per_host,
            exclusive=self.exclusive,
            hosts=self.hosts,
            exclude=self.exclude,
        )

    def waits(self) -> list[tuple[str, str]]:
        """Return the kind of each dependency, and its job as it was typed."""
        return [
            (kind, text)
            for kind, field in WAITS.items()
            for texts in getattr(self, field)
            for text in re.split(r",(?![^[]*\])", texts)
        ]

    def first_directory(self) -> str:
        """Return where it begins, from where it was submitted."""
        return str((self.sbatch or {}).get("directory", "."))

    def mpirun_flags(self) -> list[str]:
        return ["--torch"] * self.torch + ["--ship"] * self.ship

    def to_json(self) -> dict[str, Any]:
        """Leave out the defaults, and the array: its tasks are in the database."""
        changed = {k: v for k, v in self.as_dict().items() if v != getattr(Request, k)}
        return changed | {"array": None, "signal": self.signal and self.signal.as_dict()}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Request:
        signal = fields.get("signal") and EarlySignal(**fields["signal"])
        return cls(**with_tuples(fields)).replace(signal=signal)


class Host(Record):
    """A member of the pool. What it has is None until it has been reached."""

    name: str
    local: bool = False
    user: str | None = None
    port: int | None = None
    slots: int | None = None
    gpus: tuple[str, ...] | None = None
    memory: int | None = None
    drained: bool = False
    trouble: str | None = None  # why it is down
    checked: float = 0.0  # when it was last asked for what follows
    busy: int = 0  # cores that work for something other than the queue
    load: float | None = None
    free_memory: int | None = None


class Seat(Record):
    """A task's part of one host. `rte.launcher.rds.schedulers.queue` reads a list of them."""

    host: str
    local: bool
    user: str | None
    port: int | None
    ranks: int
    cores: tuple[int, ...]  # the slots, by number
    gpus: tuple[str, ...] | None  # None if the host has none at all


class Outcome(Record):
    """How a run ended. As PENDING, it never began. `down` has the hosts that did not answer."""

    state: str
    status: int
    cause: str = ""
    ended: float | None = None
    cpu_seconds: float | None = None
    peak_memory: int | None = None
    down: Mapping[str, str] = {}

    @classmethod
    def imposed(cls, state: str, cause: str) -> Outcome:
        return cls(state, STATUS[state], cause)


class JobId(Record):
    """``17`` is a job, with all its tasks; ``17_3`` is one task, and ``17_[1-3,8]`` several."""

    job: int
    index: int | None = None
    among: tuple[int, ...] = ()

    @classmethod
    def read(cls, text: str) -> JobId | None:
        first, bar, second = text.strip().partition("_")
        job, index = whole(first, 1 << 62), whole(second, 1 << 62)
        if job is not None and second[:1] + second[-1:] == "[]":
            spans = read_spans(second[1:-1])
            return cls(job, None, tuple(Array(spans).indexes())) if spans else None
        return None if job is None or (bar and index is None) else cls(job, index)

    @classmethod
    def parse(cls, text: str) -> JobId:
        if (found := cls.read(text)) is None:
            raise UsageError(
                f"{quoted(text)} is not a job's id.",
                remedy="Give what 'rte submit' printed, such as 17, or 17_3 for one task.",
            )
        return found

    def __str__(self) -> str:
        if self.among:
            return f"{self.job}_[{folded(self.among)}]"
        return label(self.job, NO_INDEX if self.index is None else self.index)


def label(job: int, index: int) -> str:
    return str(job) if index == NO_INDEX else f"{job}_{index}"


def read_spans(text: str) -> tuple[range, ...]:
    """Read indexes such as ``1-100`` or ``0-20:5,33``. Anything else gives none."""
    spans = []
    for piece in text.split(","):
        match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", piece.strip())
        if not match:
            return ()
        spans.append(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    return tuple(spans) if all(spans) and sum(map(len, spans)) <= MAX_TASKS else ()


def spans_of(indexes: Iterable[int]) -> tuple[range, ...]:
    return read_spans(folded(indexes))


def with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    """JSON has made lists of them."""
    return {name: tuple(each) if isinstance(each, list) else each for name, each in fields.items()}
