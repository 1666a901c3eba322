"""The values that pass between the stages: JobSpec, Inventory, Allocation and JobMap."""

from __future__ import annotations

from rte.base.params import Params
from rte.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any, Literal

    CpuSet = tuple[int, ...]  # the kernel's numbers of some hardware threads
    Topology = Mapping[str, tuple[CpuSet, ...]]  # each level's objects, in logical order

MAX_HOSTS = 100_000
MAX_RANKS = 1_000_000

# The kinds of object inside a host, from the largest down.
LEVELS = ("package", "numa", "l3cache", "l2cache", "l1cache", "core", "hwthread")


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
    """How to place, number and bind ranks."""

    map_by: str = "slot"  # slot, node, seq, rankfile, or one of LEVELS
    per_node: int | None = None  # -N, or ppr:N:node
    per_object: int | None = None  # ppr:N:LEVEL
    span: bool = False
    file: str | None = None  # of seq or rankfile
    rank_by: str | None = None  # slot, node, fill or span; None follows the mapping
    bind_to: str | None = None  # one of LEVELS; None leaves ranks unbound
    bind_if_room: bool = False  # only --map-by asked for binding, so a crowded host goes without
    overload: bool = False
    cpus_per_rank: int | None = None
    cpu: str = "core"  # or hwthread: what a rank takes, and what cpu_set numbers
    cpu_set: tuple[int, ...] | None = None
    ordered: bool = False  # each rank takes one cpu of cpu_set, not all of them
    thread_slots: bool = False  # a host with no count has a slot for each hardware thread
    gpus_per_rank: int | None = None
    oversubscribe: bool | None = None  # None passes only the counts that nobody declared
    nolocal: bool = False
    hydra: bool = False  # the command is in Hydra's words, so ranks wrap round the hosts
    ppn: int | None = None  # Hydra's count for every host

    @property
    def needs_topology(self) -> bool:
        return self.bind_to is not None or self.map_by in LEVELS


class JobSpec(Record):
    """Everything that the user asked for."""

    apps: tuple[App, ...]
    policy: Policy = Policy()
    params: Params = Params()
    notices: tuple[str, ...] = ()  # from reading the command line
    quiet: bool = False  # print no notices
    verbose: bool = False  # log what the head and the daemons do

    display_allocation: bool = False
    display_map: bool = False
    report_bindings: bool = False
    dry_run: bool = False

    # Under "auto" mpi4py is our runtime, unless `mpi_choice` finds otherwise, and a binary keeps
    # the MPI that it links. Under "rte" that gets ours too.
    mpi: Literal["auto", "rte", "system"] = "auto"
    pmi: str = "auto"  # what programs of other MPIs are offered: auto, pmi1, pmix or none
    torch: bool = False
    max_restarts: int = 0
    restarts: int = 0  # how many attempts have failed before this one
    fewest_ranks: int | None = None  # of -n MIN:MAX; the one app's `np` is then MAX
    preload: tuple[str, ...] = ()  # modules for the fork server to import
    timeout: float | None = None
    pdb: bool = False  # an exception or a deadlock opens the debugger
    simulate: str | None = None  # a platform's file, or its description
    universe_size: int | None = None  # -usize, in place of the slots; -1 is no limit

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


class HostFacts(Record):
    """What a host says of itself, within the CPUs and GPUs that the job was given."""

    topology: Topology
    quota: int | None = None  # a cgroup's limit on CPU time, in whole CPUs
    gpus: tuple[str, ...] = ()  # as `rte.launcher.gpus` names them
    rocm_gpus: tuple[str, ...] | None = None  # on AMD, those that HIP's variables pick from
    all_gpus: bool = False  # the host has some, and nothing holds the job to a part of them
    gpu_cpus: Mapping[str, Sequence[int]] = {}  # the CPUs nearest each GPU, by any of its names
    all_threads: int = 0  # the host's hardware threads, whoever may use them

    @classmethod
    def from_json(cls, facts: Mapping[str, Any]) -> HostFacts:
        """Build it from what `rte.launcher.hostinfo.gather` returned."""
        topology = {level: tuple(map(tuple, sets)) for level, sets in facts["topology"].items()}
        lists = {name: tuple(value) for name, value in facts.items() if isinstance(value, list)}
        return cls(**{**facts, **lists, "topology": topology})

    def usable(self, level: str = "core") -> int:
        """Return how many objects of a level the job can keep busy."""
        count = len(self.topology[level])
        return min(count, self.quota or count)


class Node(Record):
    """A host. Its name is unique in a job, and safe as a word of a command."""

    name: str  # as the user wrote it; an IPv6 address has no brackets
    slots: int = 1  # over all of the job's host lists
    limit: int | None = None  # the count that a hostfile or a scheduler declared
    max_slots: int | None = None  # holds even when oversubscribing
    local: bool = False  # mpirun runs here
    user: str | None = None
    port: int | None = None
    facts: HostFacts | None = None  # only where the host had to be probed
    gpus: tuple[str, ...] | None = None  # those that were granted by name
    gpus_unknown: bool = False  # the job needs GPUs here, but which are other jobs' is not known
    cpus: int | None = None  # how many a scheduler granted


class Share(Record):
    """The slots that a list gives to a host."""

    node: int  # an index into `nodes`
    slots: int
    declared: bool  # someone gave the count, so it is a limit and not a default
    if_empty: bool = False  # +e: only while no earlier app has a rank there


class HostList(Record):
    """The hosts of one or more apps, in the order written. A host may come more than once."""

    source: str  # for messages: "hostfile 'hosts'", "--host", "the Slurm job"
    shares: tuple[Share, ...]
    wraps: bool = False  # as under Hydra: too many ranks start again from the top
    adds: bool = False  # as with --host: the slots are on top of other lists' slots
    exact: bool = False  # the user asked a scheduler for just so many ranks


class Pin(Record):
    """A line of a rankfile."""

    node: int
    cpus: str | None  # what follows slot=
    where: str


class Inventory(Record):
    """What exists: RDS's answer."""

    nodes: tuple[Node, ...]
    lists: tuple[HostList, ...]
    app_lists: tuple[int | None, ...]  # each app's index into `lists`; None if it names no hosts
    scheduler: str | None = None  # if set, each node's limit is what that granted
    pins: Mapping[int, Pin] = {}  # by rank
    notices: tuple[str, ...] = ()


class Allocation(Record):
    """What this job may use: RAS's answer."""

    nodes: tuple[Node, ...]
    lists: tuple[HostList, ...]  # only one that wraps, or is for seq, still repeats a host
    app_lists: tuple[int, ...]
    pins: Mapping[int, Pin] = {}
    notices: tuple[str, ...] = ()


class Placement(Record):
    """Where one rank runs."""

    rank: int
    app: int  # an index into JobSpec.apps
    node: int  # an index into JobMap.nodes
    local_rank: int
    cpus: CpuSet | None = None  # None is unbound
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
