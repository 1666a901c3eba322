"""Reads a trace's directory, and joins what the ranks recorded apart."""

import gc
import json
import struct
from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

from rte.base.errors import RteError
from rte.protocol.trace_format import (
    BEGIN,
    COMPLETE,
    END,
    HEADER,
    INTERNAL_RECEIVE,
    INTERNAL_SEND,
    MAGIC,
    MANIFEST,
    NOTHING,
    RANK_FILES,
    RECEIVE,
    RECORD,
    SEND,
    TEXT,
    VERSION,
    stacks_file,
)
from rte.report.trace import causality, shapes
from rte.report.trace.model import Call, Communicator, Message, RankTrace, Site, Trace
from rte.report.trace.stacks import read_stacks

DAMAGE = LookupError, ValueError, TypeError, RecursionError, struct.error  # what it can lead to
_BLOCK = RECORD.size << 16

_Key = tuple[int, int, int]  # a message's source, dest, and number among all between the two
_Members = tuple[int | None, ...]


class TraceError(RteError):
    """A directory holds no trace that can be read."""


def read_trace(directory: str | Path, manifest: Path | None = None) -> Trace:
    """A rank's records may end anywhere, as they do when it is killed."""
    collecting = gc.isenabled()
    gc.disable()  # it would look through the growing heap again and again, and find nothing
    try:
        return _read(Path(directory), manifest or Path(directory, MANIFEST))
    except OSError as error:
        raise TraceError(f"cannot read {error.filename}: {error.strerror}.") from None
    finally:
        if collecting:
            gc.enable()


def _read(directory: Path, manifest: Path) -> Trace:
    files = sorted(path for path in directory.iterdir() if path.match(RANK_FILES))
    job, joiner = _read_manifest(manifest), _Joiner()
    for path in files:
        try:
            rank = joiner.add(_records(path))
        except DAMAGE as fault:
            raise _damaged(path, fault, "the other ranks") from None
        try:
            if (stacks := Path(stacks_file(str(path)))).exists():
                rank.samples = read_stacks(stacks)
        except (*DAMAGE, OverflowError) as fault:
            raise _damaged(stacks, fault, "the rest") from None
    if not any(rank.calls for rank in joiner.ranks):
        raise TraceError(
            f"no rank of the job traced in {directory} got through MPI's Init."
            if job or files
            else f"{directory} holds no trace.",
            "Record one with: mpirun --trace DIR PROGRAM",
        )
    if len(job.get("speeds", joiner.ranks)) != len(joiner.ranks):
        unfit = shapes.Misshapen(f"it needs a speed for each of {len(joiner.ranks)} ranks")
        raise _damaged(manifest, unfit, "the ranks' records")
    return joiner.finish(job)


def _damaged(path: Path, fault: Exception, rest: str) -> TraceError:
    detail = f": {fault}" if isinstance(fault, shapes.Misshapen) else ""
    return TraceError(f"{path} is damaged{detail}.", f"Remove it to read {rest}.")


def _read_manifest(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    try:
        job: dict[str, Any] = json.loads(path.read_bytes())
        _check_version(path, job["version"])
        shapes.check(job, shapes.MANIFEST)
    except DAMAGE as fault:
        raise _damaged(path, fault, "the ranks' records") from None
    return job


def _check_version(path: Path, version: int) -> None:
    if version > VERSION:
        raise TraceError(
            f"{path} has version {version} of the trace format, and this rte reads {VERSION}.",
            "Upgrade rte.",
        )


def _records(path: Path) -> Iterator[Iterator[tuple[int, ...]]]:
    with path.open("rb") as file:
        header = file.read(HEADER.size)
        if len(header) < HEADER.size or not any(header):  # killed while it made the file
            return
        magic, version = HEADER.unpack(header)
        if magic != MAGIC:
            raise ValueError
        _check_version(path, version)
        for block in iter(partial(file.read, _BLOCK), b""):
            yield RECORD.iter_unpack(block[: len(block) - len(block) % RECORD.size])


class _Joiner:
    def __init__(self) -> None:
        self.ranks: list[RankTrace] = []
        self._simulated = False
        self._sites: dict[Site, Site] = {}
        self._comms: dict[object, Communicator] = {}
        self._sends: dict[_Key, Message] = {}
        self._receives: list[tuple[_Key, float, Call | None, Call | None]] = []

    def add(self, blocks: Iterator[Iterator[tuple[int, ...]]]) -> RankTrace:
        """Take one rank's records. This is one long function since it is run for every event."""
        rank, me, text, latest = RankTrace(-1), -1, b"", 0
        begun: dict[int, Call] = {}  # calls and regions, by number
        in_order: list[Call] = []
        completed: dict[Call, list[Call]] = {}
        sites: dict[int, Site] = {}
        comms: dict[int, tuple[Any, _Members]] = {0: (None, ())}
        sends, receives, find = self._sends, self._receives, begun.get
        for block in blocks:
            for record in block:
                kind, thread, number, time, size, extra, peer, tag, comm_id, serial = record
                if kind == BEGIN:
                    comm, peers = comms[comm_id]
                    other = peers[peer] if 0 <= peer < len(peers) else None
                    label = tag if tag >= 0 else None
                    site = sites[extra]
                    begun[number] = Call(me, thread, site, time / 1e9, comm, other, label, size)
                    in_order.append(begun[number])
                elif kind == END:
                    if call := find(number):
                        call.end, call.finished, call.collective = time / 1e9, True, serial
                        call.sent, call.received = size, extra
                        if 0 <= peer < len(peers := comms[comm_id][1]):
                            call.peer, call.tag = peers[peer], tag if tag >= 0 else None
                elif kind in (SEND, INTERNAL_SEND):
                    comm, peers = comms[comm_id]
                    if (other := peers[peer]) is not None:
                        sends[me, other, serial] = Message(
                            me, other, tag, size, comm, kind != SEND, time / 1e9, find(number)
                        )
                elif kind in (RECEIVE, INTERNAL_RECEIVE):
                    if (other := comms[comm_id][1][peer]) is not None:
                        key = other, me, serial
                        receives.append((key, time / 1e9, find(number), find(extra)))
                elif kind == COMPLETE:
                    if (call := find(number)) and (origin := find(extra)):
                        completed.setdefault(call, []).append(origin)
                    continue
                elif kind == TEXT:
                    text += RECORD.pack(*record)[2:]
                    if text.endswith(b"\n"):
                        rank = self._define(json.loads(text), rank, sites, comms)
                        me, text = rank.number, b""
                    continue
                elif kind == NOTHING:
                    break
                else:
                    raise ValueError
                if time > latest:
                    latest = time
        for call, origins in completed.items():
            call.completes = tuple(origins)
        rank.calls = [call for call in in_order if call.site.kind != "region"]
        rank.regions = [call for call in in_order if call.site.kind == "region"]
        rank.start, rank.end = in_order[0].start if in_order else 0.0, latest / 1e9
        rank.complete = any(site[:2] == ("Finalize", "environment") for site in sites.values())
        return rank

    def _define(
        self,
        facts: dict[str, Any],
        rank: RankTrace,
        sites: dict[int, Site],
        comms: dict[int, tuple[Any, _Members]],
    ) -> RankTrace:
        if "site" in facts:
            shapes.check(facts, shapes.SITE)
            site = Site(*(facts[name] for name in Site._fields))
            sites[facts["site"]] = self._sites.setdefault(site, site)
        elif "comm" in facts:
            local, remote = tuple(facts["ranks"]), tuple(facts["remote"])
            identity = facts["context"], frozenset((local, remote))
            if identity not in self._comms:  # once, and not for each of its members
                shapes.check(facts, shapes.COMM)
                if any(not 0 <= (member or 0) < len(self.ranks) for member in local + remote):
                    raise shapes.Misshapen("a communicator has a member that the job lacks")
                self._comms[identity] = Communicator("", local, remote)
            comm = self._comms[identity]
            comm.name = str(facts["name"]) or comm.name
            comms[facts["comm"]] = comm, remote + local
        elif "rank" in facts:
            shapes.check(facts, shapes.RANK)
            self.ranks = self.ranks or [RankTrace(number) for number in range(facts["size"])]
            if facts["size"] != len(self.ranks):
                raise shapes.Misshapen(f"it is of a job of {facts['size']}, not {len(self.ranks)}")
            rank = self.ranks[facts["rank"]]
            rank.host, rank.clock, rank.cpus = facts["host"], facts["clock"], tuple(facts["cpus"])
            self._simulated = facts["simulated"]
        return rank

    def finish(self, job: dict[str, Any]) -> Trace:
        messages = []
        for key, time, receive, post in self._receives:
            if message := self._sends.pop(key, None):
                message.received_at, message.receive, message.post = time, receive, post
                messages.append(message)
        unreceived, comms = list(self._sends.values()), list(self._comms.values())
        trace = Trace(self.ranks, messages, unreceived, comms, self._simulated, job)
        causality.restore(trace)
        messages.sort(key=attrgetter("sent_at"))
        end = trace.end
        for rank in self.ranks:
            for call in rank.calls + rank.regions:
                if not call.finished:
                    call.end = rank.end = rank.end if rank.complete else end
        return trace
