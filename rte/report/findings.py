"""Puts a fault in words: who and where, the evidence, and what to do about it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from rte.report import figures, remedies
from rte.report.charges import is_for_messages
from rte.report.crowding import Crowding
from rte.report.faults import Fault, Kind, traffic
from rte.report.figures import call, duration, place, volume
from rte.report.functions import Hotspot
from rte.report.ledger import Ledger
from rte.report.trace.model import Site

_Words = tuple[str, str, str]
_COSTLY_CALLS = 200_000  # collecting this many takes mpirun a good part of a second


@dataclass(slots=True, frozen=True)
class Finding:
    kind: Kind
    site: Site | None
    ranks: tuple[int, ...]
    share: float  # of the run
    example: tuple[float, float]  # a stretch of the trace that shows it
    headline: str
    evidence: str
    remedy: str


@dataclass(slots=True, frozen=True)
class Narrator:
    ledger: Ledger
    crowding: Crowding

    def words(self, fault: Fault, hotspots: Sequence[Hotspot]) -> _Words:
        if fault.kind in ("slow", "alone") and fault.lines[0].stalled > fault.lines[0].waiting / 2:
            return self._stalled(fault)
        of_computing = {"slow": self._slow, "alone": self._alone, "uneven": self._uneven}
        if fault.kind in of_computing:
            return of_computing[fault.kind](fault, _listed(hotspots))
        of_calls = {
            "chain": self._chain,
            "pipeline": self._pipeline,
            "flood": self._flood,
            "volume": self._volume,
            "latency": self._latency,
            "crowded": self._crowded,
        }
        return of_calls[fault.kind](fault)

    def _stalled(self, fault: Fault) -> _Words:
        return (
            _late(fault),
            f"The data did not move during the computing {_code(fault)}. Its progress thread "
            "may have had no core, or the reduction is written in Python.",
            "Call Test on the request now and then while computing, or complete it first.",
        )

    def _slow(self, fault: Fault, functions: str) -> _Words:
        subject = "It computes" if len(fault.ranks) == 1 else "Each computes"
        where = f". The extra time is in {functions}" if functions else f", mostly {_code(fault)}"
        remedy = (
            f"Move work from {figures.ranks(fault.ranks)} to the others. If the shares are equal "
            "already, look for a slower"
        )
        if self.crowding.seconds:  # it is measured that the host is not too busy
            remedy += " host."
        else:
            sharing = self.crowding.sharing
            remedy += " or busier host." + f" Note that {sharing}." * bool(sharing)
        return (
            _late(fault),
            f"{subject} for {duration(fault.theirs)} where the others need "
            f"{duration(fault.others)}{where}.",
            remedy,
        )

    def _alone(self, fault: Fault, functions: str) -> _Words:
        if fault.ranks == (self.ledger.coordinator,):
            remedy = "Leave more of that work to the workers, or hand out larger tasks."
        else:
            remedy = (
                "Share that work among the ranks, or give them something else to do meanwhile. "
                "If it reads or writes a file, let each rank handle its own part."
            )
        where = f"in {functions}" if functions else _code(fault)
        return _late(fault), f"It works alone {where}, while the others idle.", remedy

    def _uneven(self, fault: Fault, functions: str) -> _Words:
        extra = f" The slow steps' extra time is in {functions}." * bool(functions)
        return (
            f"ranks wait for each other in {call(fault.lines[0].site)}",
            f"No rank is always the late one: the work {_code(fault)} varies from step to step, "
            f"and each step lasts as long as its slowest rank.{extra}",
            "Even out each step, hand out work on demand, or meet less often, so that long and "
            "short steps cancel out.",
        )

    def _chain(self, fault: Fault) -> _Words:
        site = fault.lines[0].site
        return (
            f"{figures.ranks(fault.ranks)} take turns at {call(site)}",
            "Each waits for the one before it, so they work one after another and not together.",
            remedies.for_chain(site, self.ledger.coordinator is not None),
        )

    def _pipeline(self, fault: Fault) -> _Words:
        return (
            f"{figures.ranks(fault.ranks)} form a pipeline at {call(fault.lines[0].site)}",
            "Each needs a result of the one before it, so ranks idle while it fills and drains.",
            "Cut the work into more and smaller pieces, and pass each on as soon as it is done.",
        )

    def _flood(self, fault: Fault) -> _Words:
        line = max(fault.lines, key=lambda line: (line.messages, line.bytes))
        count, size = traffic(fault.lines)
        if line.messages:
            what, remedy = "messages", "Collect the items in a list or an array, and send it once."
        elif line.bytes:
            what, remedy = "calls", "Collect the values in an array, and make one call for all."
        else:
            what, remedy = "calls", "Move the call out of the loop, or make it every so many turns."
        return (
            f"{figures.ranks(line.computed)} {'make' if what == 'calls' else 'send'}"
            f"{'s' * (len(line.computed) == 1)} {count:,.0f} tiny {what} "
            f"with {call(line.site)}",
            f"They carry {volume(size)} on average, so the time goes on their number and not on "
            "their data.",
            remedy,
        )

    def _volume(self, fault: Fault) -> _Words:
        site, (count, size) = fault.lines[0].site, traffic(fault.lines)
        return (
            f"moving data is slow in {call(site)}",
            f"Nobody is late, but {volume(count * size)} passes through it, "
            f"{volume(size)} at a time.",
            remedies.for_volume(site),
        )

    def _latency(self, fault: Fault) -> _Words:
        line = fault.lines[0]
        if sum(each.working for each in fault.lines) < fault.cost / 10:  # all are waiting
            return (
                f"ranks wait for each other in {call(line.site)}",
                "No rank that they wait for is computing meanwhile, so the wait may never end.",
                "Check that each message is sent before its sender waits, and with the right tag.",
            )
        return (
            f"{call(line.site)} is slow in itself",
            f"It moves little data, yet takes {duration(line.working / line.calls)} a call "
            "beyond any waiting for a late rank.",
            remedies.for_latency(line.site),
        )

    def _crowded(self, fault: Fault) -> _Words:
        crowding = self.crowding
        if not crowding.seconds:
            return (
                f"{crowding.sharing}, and wait for each other in {call(fault.lines[0].site)}",
                "No rank is always the late one: they have to take turns on the CPUs.",
                "Run no more ranks than CPUs. If the waiting stays, the work varies from step to "
                "step.",
            )
        one = len(fault.ranks) == 1
        seconds = sum(crowding.seconds[rank] for rank in fault.ranks) / len(fault.ranks)
        hosts = crowding.hosts[0] if len(crowding.hosts) == 1 else f"{len(crowding.hosts)} hosts"
        evidence = (
            f"{'It' if one else 'Each'} was ready to run for {duration(seconds)}, with no core."
        )
        if fault.lines and (site := fault.lines[0].site).file:
            evidence += f" That shows as time in {call(site)}, but the call is not at fault."
        if crowding.sharing:
            remedy = f"Run no more ranks than CPUs: {crowding.sharing}."
        else:
            remedy = (
                "Look for other processes there, for ranks or threads that share a core (see "
                "--report-bindings and OMP_NUM_THREADS), and for a container's CPU limit."
            )
        if sum(line.calls for line in self.ledger.lines.values()) > _COSTLY_CALLS * seconds:
            remedy += " With this many calls, --profile itself needs a core."
        return (
            f"{figures.ranks(fault.ranks)} wait{'s' * one} for a core on {hosts}",
            evidence,
            remedy,
        )


def remarks(hotspot: Hotspot) -> list[str]:
    """Say how a function spends its time, and for whom."""
    library, caller = hotspot.library, hotspot.caller
    if caller and hotspot.frame.function.startswith(f"{caller.function}."):
        caller = None  # the function's own name says so
    return [
        *([f"in {figures.function(library)}"] if library else []),
        *(["asleep or blocked"] if hotspot.asleep else []),
        *([f"called from {figures.function(caller)}"] if caller else []),
    ]


def _listed(hotspots: Sequence[Hotspot]) -> str:
    names = [
        f"{figures.line(each.frame)} ({', '.join([duration(each.seconds), *remarks(each)])})"
        for each in hotspots
    ]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _late(fault: Fault) -> str:
    verb = "is" if len(fault.ranks) == 1 else "are"
    site = fault.lines[0].site
    if site.name == "Finalize":
        return f"{figures.ranks(fault.ranks)} {verb} still at work when the others have ended"
    link = "for" if is_for_messages(site) else "to"
    return f"{figures.ranks(fault.ranks)} {verb} late {link} {call(site)}"


def _code(fault: Fault) -> str:
    """Say where the computing is, by the MPI calls around it."""
    before, after = fault.code
    if before is None:
        return f"before {place(after)}" if after else "before any communication"
    if after is None:
        return f"after {place(before)}"
    if place(before) == place(after):
        return f"in the loop around {place(after)}"
    if before.file == after.file and before.line < after.line:
        return f"between lines {before.line} and {after.line} of {os.path.basename(after.file)}"
    return f"between {place(before)} and {place(after)}"
