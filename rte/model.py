"""The values that pass between the stages: JobSpec, Inventory, Allocation and JobMap."""

from __future__ import annotations

from rte.params import Params
from rte.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any, Literal

MAX_HOSTS = 100_000
MAX_RANKS = 1_000_000


class App(Record):
    """One program of a job, with the options that are its own."""

    argv: tuple[str, ...]
    np: int | None = None  # None fills the slots
    hosts: tuple[str, ...] = ()  # each --host, as typed
    hostfile: str | None = None
    env: Mapping[str, str] = {}  # all that -x, -genv and -env name, with the values filled in
    inherit_env: bool = True  # False after -envnone or -envlist: only `env` is passed on
    wdir: str | None = None  # as typed; None is mpirun's own directory
    path: tuple[str, ...] = ()  # directories to search for the program before PATH


class Policy(Record):
    """How to place, number and bind ranks. Objects are hwthread, core, numa, package, ..."""

    map_by: str = "slot"  # slot, node, seq, rankfile, or an object
    per_object: int | None = None  # the N of ppr:N:map_by
    span: bool = False
    file: str | None = None  # of seq or rankfile
    rank_by: str | None = None  # slot, node, fill or span
    bind_to: str | None = None  # none or an object; None when nothing was said
    overload: bool = False
    cpus_per_rank: int | None = None
    hwthreads: bool = False  # whether a "cpu" is a hardware thread and not a core
    cpu_set: tuple[int, ...] | None = None
    ordered: bool = False  # each rank takes one cpu of cpu_set, not all of them
    gpus_per_rank: int | None = None
    oversubscribe: bool | None = None  # None passes only the counts that nobody declared
    nolocal: bool = False
    hydra: bool = False  # hosts were named in Hydra's way, so ranks wrap round the list
    ppn: int | None = None  # Hydra's count for every host


class JobSpec(Record):
    """Everything that the user asked for."""

    apps: tuple[App, ...]
    policy: Policy = Policy()
    params: Params = Params()
    notices: tuple[str, ...] = ()  # from reading the command line
    quiet: bool = False  # print no notices

    display_allocation: bool = False
    display_map: bool = False
    report_bindings: bool = False
    dry_run: bool = False

    mpi: Literal["rte", "system"] = "rte"
    preload: tuple[str, ...] = ()  # modules for the fork server to import
    timeout: float | None = None

    stdin: int | Literal["all", "none"] = 0
    tag_output: bool = False
    prepend_pattern: str | None = None  # Hydra's tag: %r is the rank and %h its host
    timestamp_output: bool = False
    merge_stderr: bool = False
    output_filename: str | None = None  # a directory, for a copy of each rank's output
    stdout_pattern: str | None = None  # a file in place of the terminal, with %r and %h
    stderr_pattern: str | None = None

    remote_python: str | None = None
    preload_files: tuple[str, ...] = ()
    preload_binary: bool = False
    ship: bool = False
    ship_env: bool = False


class Cpu(Record):
    """A hardware thread: the kernel's number for it, and a label for each object it lies in."""

    id: int
    core: int
    package: int = 0
    numa: int = 0
    l1cache: int = 0
    l2cache: int = 0
    l3cache: int = 0


class HostFacts(Record):
    """What a host says of itself, within the CPUs and GPUs that the job was given."""

    cpus: tuple[Cpu, ...]
    quota: int | None = None  # a cgroup's limit on CPU time, in whole CPUs
    gpus: tuple[str, ...] = ()  # as CUDA_VISIBLE_DEVICES names them

    @classmethod
    def from_json(cls, facts: Mapping[str, Any]) -> HostFacts:
        """Build it from what `rte.hostinfo.gather` returned."""
        cpus = tuple(Cpu(**cpu) for cpu in facts["cpus"])
        return cls(cpus, facts["quota"], tuple(facts["gpus"]))


class Node(Record):
    """A host. Its name is unique in a job, and safe as a word of a command."""

    name: str  # as the user wrote it; an IPv6 address has no brackets
    slots: int = 1
    max_slots: int | None = None
    declared: bool = False  # someone gave the slot count, so it is a limit and not a default
    local: bool = False  # mpirun runs here
    user: str | None = None
    port: int | None = None
    facts: HostFacts | None = None  # only where the host had to be probed


class Share(Record):
    """One mention of a host in an app's list, and the slots that it brings."""

    node: int  # an index into `nodes`
    slots: int


class Pin(Record):
    """A line of a rankfile."""

    node: int
    cpus: str | None  # what follows slot=
    where: str


class Inventory(Record):
    """What exists: RDS's answer."""

    nodes: tuple[Node, ...]
    shares: tuple[tuple[Share, ...], ...]  # for each app, its hosts in the order written
    source: str  # where the hosts came from, for messages
    pins: tuple[Pin, ...] = ()  # by rank
    notices: tuple[str, ...] = ()


class Allocation(Record):
    """What this job may use: RAS's answer."""

    nodes: tuple[Node, ...]
    shares: tuple[tuple[Share, ...], ...]
    source: str
    pins: tuple[Pin, ...] = ()
    notices: tuple[str, ...] = ()


class Placement(Record):
    """Where one rank runs."""

    rank: int
    app: int  # an index into JobSpec.apps
    node: int  # an index into JobMap.nodes
    local_rank: int
    cpus: tuple[int, ...] | None = None  # the kernel's numbers; None is unbound
    gpus: tuple[str, ...] | None = None  # None leaves CUDA_VISIBLE_DEVICES alone


class JobMap(Record):
    """Which rank goes where: RMAPS's answer."""

    nodes: tuple[Node, ...]  # only those that got a rank
    ranks: tuple[Placement, ...]
    universe_size: int
    notices: tuple[str, ...] = ()  # each stage's notices are its own, and are not repeated

    def by_node(self) -> list[list[Placement]]:
        """Return each node's ranks, in the order of `nodes`."""
        groups: list[list[Placement]] = [[] for _ in self.nodes]
        for placement in self.ranks:
            groups[placement.node].append(placement)
        return groups
