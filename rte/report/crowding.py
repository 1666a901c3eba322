"""Tells waiting for a core from waiting for a rank.

A rank that has no core seems to be late, or makes a call seem slow. The kernel counts how long each
thread stood in the run queue, and a fault is put down to that where it explains most of the cost.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from rte.base.text import counted
from rte.report.activity import Queueing
from rte.report.faults import Fault
from rte.report.trace.model import RankTrace

# Ranks that hand a core to each other lose far less a call than this part of a time slice.
_QUEUEING_A_CALL = 250e-6


class Crowding:
    def __init__(self, ranks: Sequence[RankTrace], queueing: Mapping[int, Queueing]) -> None:
        self._queueing = queueing
        self.seconds = {rank: each.computing + each.in_mpi for rank, each in queueing.items()}
        most = max(self.seconds.values(), default=0.0)
        self.starved = tuple(rank for rank, time in self.seconds.items() if time > most / 2)
        self.hosts = sorted({ranks[rank].host for rank in self.starved})
        suspects = [rank for rank in ranks if not queueing or rank.host in self.hosts]
        self.sharing = _sharing(suspects)

    @property
    def mean(self) -> float:
        return fmean(self.seconds.values()) if self.seconds else 0.0

    def fold(self, faults: list[Fault]) -> list[Fault]:
        """Join the faults that a lack of cores explains into one. Return the costliest first."""
        explained = [fault for fault in faults if self._explains(fault)]
        left = [fault for fault in faults if not self._explains(fault)]
        computing = fmean([each.computing for each in self._queueing.values()] or [0.0])
        if cost := computing + sum(fault.cost for fault in explained):
            worst = explained[0] if explained else Fault("crowded", 0.0, [])
            left.append(Fault("crowded", cost, worst.pieces, self.starved, worst.lines))
        return sorted(left, key=lambda fault: -fault.cost)

    def _explains(self, fault: Fault) -> bool:
        """One rank without a core holds up all, so it is the worst rank's time that counts."""
        queueing = self._queueing
        if not queueing:  # there are no samples, so go by the numbers of ranks and CPUs
            return bool(self.sharing) and fault.kind in ("uneven", "latency")
        in_mpi = max(each.in_mpi for each in queueing.values())
        if fault.kind in ("latency", "volume"):
            return in_mpi > fault.cost / 2
        if fault.kind == "flood":  # a real one is worth mending on a crowded host too
            calls = sum(line.calls for line in fault.lines) / len(queueing)
            return in_mpi > max(fault.cost / 2, calls * _QUEUEING_A_CALL)
        if fault.kind == "uneven":
            return max(each.computing for each in queueing.values()) > fault.cost / 2
        return fault.kind == "slow" and self._explains_lateness(fault)

    def _explains_lateness(self, fault: Fault) -> bool:
        """Go by ratios: a host that slows all its ranks alike also stretches a real excess."""

        def net(seconds: float, is_late: bool) -> float:
            parts = [
                q.part for rank, q in self._queueing.items() if (rank in fault.ranks) == is_late
            ]
            return seconds * (1 - fmean(parts or [0.0]))

        theirs, others = net(fault.theirs, True), net(fault.others, False)
        return theirs - others < theirs * (1 - fault.others / fault.theirs) / 2


def _sharing(ranks: Sequence[RankTrace]) -> str:
    """Describe the first host, if any, on which ranks outnumber the CPUs that they may use."""
    by_host: dict[str, list[RankTrace]] = defaultdict(list)
    for rank in ranks:
        by_host[rank.host].append(rank)
    for host, residents in by_host.items():
        cpus = {cpu for rank in residents for cpu in rank.cpus}
        if 0 < len(cpus) < len(residents):
            return f"{len(residents)} ranks share {counted(len(cpus), 'CPU')} on {host}"
    return ""
