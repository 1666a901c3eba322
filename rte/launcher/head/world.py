"""A world: the ranks that share a COMM_WORLD. A job has one, and one more for each Spawn."""

from __future__ import annotations

import os
import stat

from rte.launcher.head import apps
from rte.protocol.pmi_head import Fence, mapping_values
from rte.protocol.pmi_wire import file_identity

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence

    from rte.base.model import App, JobMap, JobSpec, Placement
    from rte.launcher.head.hosts import Host
    from rte.protocol.messages import WorldLayout
    from rte.protocol.plan import HostPlan, RankPlan, SharedPlan, WorldPlan

_UNTIMED: Mapping[str, float] = {}
_TIMING_PARAMETERS = ("orte_timing", "orte_timing_file", "mpi_trace", "mpi_profile")


class JobRank:
    __slots__ = (
        *("world", "number", "app", "host", "gpus", "host_name"),
        *("programs", "is_in_init", "finalized", "awaits", "exited", "lost", "moments"),
    )

    def __init__(
        self, world: World, number: int, app: App, host: Host, gpus: Sequence[str] | None
    ) -> None:
        self.world = world
        self.number = number
        self.app = app
        self.host = host
        self.gpus = gpus
        self.host_name = host.name  # for users; in a simulation, that of the platform's host
        self.programs = 0  # how many have called Init as this rank; a wrapper may run several
        self.is_in_init = False  # known only in a job that outlives a failure
        self.finalized = False
        self.awaits = ""  # what keeps Python from exiting, though the program has ended
        self.exited = False
        self.lost = False  # it has failed, and the job has gone on
        self.moments: Mapping[str, float] = _UNTIMED  # by its daemon's clock, once it has exited

    @property
    def joined(self) -> bool:
        """It has called Init as often as any other rank."""
        return 0 < self.programs == self.world.programs


class World:
    def __init__(
        self, index: int, first_id: int, spec: JobSpec, job_map: JobMap, hosts: Sequence[Host]
    ) -> None:
        self.index = index
        self.name = f"rte_{os.urandom(8).hex()}"  # MPICH names shared memory after it
        self.hosts = hosts
        self.ranks = [
            JobRank(self, placed.rank, spec.apps[placed.app], hosts[placed.node], placed.gpus)
            for placed in job_map.ranks
        ]
        self.universe_size = job_map.universe_size
        self.fence = Fence(len(hosts), len(hosts) > spec.params.integer("routed_radix") > 0)
        self.running = len(self.ranks)
        self.lost = 0  # of the others
        self.released = False
        self.programs = 0  # the most calls of Init that any rank has made or is expected to
        self.first_to_join: tuple[JobRank, str] | None = None  # the latest, with its MPI's name
        self.absent: JobRank | None = None  # of those that have exited, with the fewest programs
        self.cancelled = False  # its Spawn was refused, so its ranks' deaths mean nothing
        self.parent: JobRank | None = None  # the root of its Spawn
        self.abandoned = ""  # why that Spawn has failed, in a job that goes on without these ranks
        self.first_id = first_id
        self.spec = spec
        self._map = job_map
        for rank_id, rank in enumerate(self.ranks, first_id):
            if not rank.host.link.had_ranks:
                rank.host.link.had_ranks, rank.host.first_id = True, rank_id

    def outlines(
        self, values: Mapping[str, str], torch: Mapping[str, str] | None
    ) -> list[tuple[SharedPlan, list[Host]]]:
        """Return what the daemons need to start ranks, once for all hosts that are set up alike.

        `values` are in their store, and `torch` has the variables of torch.distributed's meeting.
        """
        spec = self.spec
        common: WorldPlan = {
            "world": self.index,
            "name": self.name,
            "first_id": self.first_id,
            "size": len(self.ranks),
            "hosts": len(self.hosts),
            "universe_size": max(spec.universe_size or 0, 0) or self.universe_size,
            "unlimited": spec.universe_size == -1,
            "values": {**values, **mapping_values([placed.node for placed in self._map.ranks])},
            "pmi": spec.pmi,
            "torch": torch,
            "preload": spec.preload,
            "stdin": spec.stdin,
            "stdin_file": None if spec.stdin == "all" and self.ranks[1:] else _inheritable_stdin(),
            "merge_stderr": spec.merge_stderr,
            "terminal": _terminal_size(spec),
            "recovers": spec.params.recovers,
            "timed": any(map(spec.params.value, _TIMING_PARAMETERS)),
        }
        alike: dict[object, list[Host]] = {}
        for host in self.hosts:
            alike.setdefault(host.link.setting(), []).append(host)
        return [({**common, **apps.plan(spec, hosts[0].link)}, hosts) for hosts in alike.values()]

    def plans(self) -> Iterator[tuple[Host, HostPlan]]:
        for host, node, placed in zip(
            self.hosts, self._map.nodes, self._map.by_node(), strict=True
        ):
            yield host, {"ranks": list(map(_rank_plan, placed)), "granted_cpus": node.cpus}

    def layout(self) -> WorldLayout:
        """Return what only a PMIx server needs: it is too long to put in every plan."""
        return {
            "hosts": [host.name for host in self.hosts],
            "host_of_rank": [placed.node for placed in self._map.ranks],
            "app_of_rank": [placed.app for placed in self._map.ranks],
        }


def _rank_plan(placed: Placement) -> RankPlan:
    return {
        "rank": placed.rank,
        "app": placed.app,
        "node": placed.node,
        "local_rank": placed.local_rank,
        "cpus": placed.cpus,
        "gpus": placed.gpus,
    }


def _inheritable_stdin() -> str | None:
    """Return the file's identity, by which a daemon knows that it has the same one.

    A rank must not have the terminal: being in another session, it would read in the background.
    """
    kind = stat.S_IFMT(os.fstat(0).st_mode)
    return file_identity(0) if kind in (stat.S_IFREG, stat.S_IFIFO, stat.S_IFSOCK) else None


def _terminal_size(spec: JobSpec) -> tuple[int, int] | None:
    """Ranks write to a terminal when, and only when, their output goes to one and nowhere else."""
    if not os.isatty(1) or spec.stdout_pattern or spec.output_filename:
        return None
    columns, lines = os.get_terminal_size(1)
    return lines, columns
