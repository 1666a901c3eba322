"""The plan of a world: all that one daemon needs to start its ranks.

These are plain dictionaries, as JSON carries them. Import this only under ``TYPE_CHECKING``.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict


class AppPlan(TypedDict):
    argv: Sequence[str]
    wdir: str
    wdir_given: bool  # the user named it
    path: Sequence[str]  # directories to search for the program before PATH
    env: Mapping[str, str]
    own_python: bool  # the program is mpirun's interpreter, so the host uses its own


class AppsPlan(TypedDict):
    """The part that is known before the job is mapped, and is enough to start a fork server."""

    apps: Sequence[AppPlan]
    remote: bool
    umask: int | None
    package_path: Sequence[str]  # for PYTHONPATH, where rte had to be shipped
    mpi: str
    fork_server: bool  # Python ranks may be forked from one interpreter


class RankPlan(TypedDict):
    rank: int
    app: int
    node: int  # the host's number in this world
    local_rank: int
    cpus: Sequence[int] | None
    gpus: Sequence[str] | None


class WorldPlan(TypedDict):
    """The part that is the same on every host."""

    world: int
    name: str
    first_id: int  # a rank's id, unique in the job, is this plus its number
    size: int
    hosts: int
    universe_size: int
    unlimited: bool  # the universe has no size, which only PMI-1 can say
    values: Mapping[str, str]  # what the PMI store holds at the start
    pmi: str
    torch: Mapping[str, str] | None  # the variables by which torch.distributed meets
    preload: Sequence[str]
    stdin: int | Literal["all", "none"]
    stdin_file: str | None  # the identity of mpirun's stdin, if a rank may inherit it
    merge_stderr: bool
    terminal: Sequence[int] | None  # lines and columns, if ranks write to a terminal
    recovers: bool  # the job outlives a failure
    timed: bool  # the head wants to know when each rank got how far


class SharedPlan(WorldPlan, AppsPlan):
    """The part that is the same on hosts of one kind."""


class HostPlan(TypedDict):
    ranks: Sequence[RankPlan]
    granted_cpus: int | None


class Plan(SharedPlan, HostPlan):
    pass
