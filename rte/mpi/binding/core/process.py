"""The processes that this one knows: its own job's, and any that it meets later."""

from rte.mpi.binding.core.endpoint import Endpoint, set_identity


class Process(Endpoint):
    """There is one object for each, so they compare by identity."""

    __slots__ = ("address", "host", "job", "rank", "secret")

    def __init__(self, job: bytes, rank: int) -> None:
        super().__init__(job, rank)
        self.job, self.rank = job, rank
        self.host: int | None = None  # numbered within our own job only
        self.secret = b""  # its job's, which it asks of callers
        self.address = ""  # where it listens; see rte.mpi.runtime.network

    @property
    def world_rank(self) -> int | None:
        return self.rank if self.job == me.job else None


_known: dict[tuple[bytes, int], Process] = {}  # of other jobs
world: tuple[Process, ...] = ()
me: Process  # set by `make_world`


def make_world(job: bytes, secret: bytes, hosts: list[int], rank: int) -> None:
    global me, world
    set_identity(job, rank, len(hosts))
    world = tuple(Process(job, index) for index in range(len(hosts)))
    for member, host in zip(world, hosts, strict=True):
        member.host, member.secret = host, secret
    me = world[rank]


def find(job: bytes, rank: int) -> Process:
    if job == me.job:
        return world[rank]
    return _known.get((job, rank)) or _known.setdefault((job, rank), Process(job, rank))
