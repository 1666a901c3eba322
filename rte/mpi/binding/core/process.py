"""The processes that this one knows: its own job's, and any that it meets later.

A rank of a large job deals with few of the others, so each gets its object on first use.
"""

from array import array
from collections.abc import Iterable

from rte.mpi.binding.core.endpoint import Endpoint, set_identity


class Process(Endpoint):
    """There is one object for each, so they compare by identity."""

    __slots__ = ("address", "host", "job", "rank", "secret")

    def __init__(self, job: bytes, rank: int, secret: bytes = b"", host: int | None = None) -> None:
        super().__init__(job, rank)
        self.job, self.rank = job, rank
        self.host = host  # numbered within our own job only
        self.secret = secret  # its job's, which it asks of callers
        self.address = ""  # where it listens; see rte.mpi.runtime.network

    @property
    def world_rank(self) -> int | None:
        return self.rank if self.job == me.job else None


_known: dict[int, Process] = {}  # by number
hosts = array("i")  # of each rank of our own job
me: Process  # set by `make_world`


def make_world(job: bytes, secret: bytes, hosts_of_ranks: Iterable[int], rank: int) -> None:
    global me
    hosts.extend(hosts_of_ranks)
    set_identity(job, rank, len(hosts))
    me = _known[rank] = Process(job, rank, secret, hosts[rank])


def numbered(number: int) -> Process:
    """In our own job, a process's number is its rank."""
    if known := _known.get(number):
        return known
    return _known.setdefault(number, Process(me.job, number, me.secret, hosts[number]))


def if_met(number: int) -> Process | None:
    """The engine may also know of processes of other jobs that nobody has asked to `find`."""
    return numbered(number) if number < len(hosts) else _known.get(number)


def find(job: bytes, rank: int) -> Process:
    if job == me.job:
        return numbered(rank)
    new = Process(job, rank)
    return _known.setdefault(new.number, new)
