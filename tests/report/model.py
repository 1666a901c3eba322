"""Writes the trace of a made-up job, in which every time is exact whatever the machine is doing.

A program is a coroutine function of a `Rank`. Its own lines become the trace's. If it names the
functions in which it computes, the trace has samples of stacks too.
"""

import json
import os
import sys
import types
from collections import Counter, defaultdict

from rte.protocol.trace_format import (
    BEGIN,
    COMPLETE,
    END,
    HEADER,
    MAGIC,
    RECEIVE,
    RECORD,
    SEND,
    TEXT,
    rank_file,
    stacks_file,
)

OVERHEAD, LATENCY, BYTES_PER_SECOND, EAGER_BYTES = 1e-6, 2e-6, 5e9, 65_536
PERIOD = 0.00093  # between samples


@types.coroutine
def until(condition):
    while not condition():
        yield


class Transfer:
    """One end of a message."""

    def __init__(self, rank, size=None):
        self.rank, self.call, self.posted, self.size = rank, rank.calls, rank.now, size
        self.other = self.serial = None

    def done_at(self):
        if self.size is not None and self.size <= EAGER_BYTES:
            return self.posted
        if self.other is None:
            return None
        send = self.other if self.size is None else self
        ready = send.posted if send.size <= EAGER_BYTES else max(self.posted, self.other.posted)
        return ready + LATENCY + send.size / BYTES_PER_SECOND


class Rank:
    def __init__(self, job, rank, size, cpus):
        self.job, self.rank, self.size = job, rank, size
        self.left, self.right = (rank - 1) % size, (rank + 1) % size
        self.now, self.calls, self.collectives = 0.0, 0, 0
        self.sites, self.serials = {}, Counter()
        self.lines, self.frames, self.stack, self.samples = [], {}, [], 0
        self.was_queued = False
        self.data = bytearray(HEADER.pack(MAGIC, 1))
        self._define(rank=rank, size=size, host="n1", clock="", cpus=cpus, simulated=False)
        self._define(comm=1, context=0, name="", ranks=list(range(size)), remote=[])
        self.call("Init", "environment")

    def compute(self, seconds, *functions, asleep=False, queued=False):
        """The outermost function comes first. One that is not in solver.py is `FILE:NAME`."""
        self.now += seconds
        self.stack = [self._frame(name) for name in ("<module>", *functions) if functions]
        self._sample("", asleep, queued)
        self.stack = self.stack[:-1]

    def call(self, name, kind, seconds=0.0, tag=-1):
        self._begin(name, kind, tag=tag)
        self.now += seconds
        self._end()

    def isend(self, dest, size):
        self._begin("Isend", "p2p", dest)
        request = self._post(dest, size)
        self._end(size)
        return request

    def irecv(self, source):
        self._begin("Irecv", "p2p", source)
        request = self._post(source)
        self._end()
        return request

    async def send(self, dest, size=2048):
        self._begin("Send", "p2p", dest)
        await self._finish([self._post(dest, size)])
        self._end(size)

    async def recv(self, source):
        self._begin("Recv", "p2p", source)
        await self._finish([self._post(source)])
        self._end()

    async def sendrecv(self, dest, source, size=2048):
        self._begin("Sendrecv", "p2p", dest)
        await self._finish([self._post(dest, size), self._post(source)])
        self._end(size)

    async def waitall(self, requests):
        self._begin("Waitall", "completion")
        await self._finish(requests)
        for request in requests:
            self._put(COMPLETE, extra=request.call)
        self._end()

    async def collective(self, name="Allreduce", size=8, delay=0.0, queued=False):
        self._begin(name, "collective")
        self.collectives += 1
        arrivals = self.job.arrivals[self.collectives]
        arrivals.append(self.now)
        await until(lambda: len(arrivals) == self.size)
        self.now = max(arrivals)
        self._sample(name)
        self.now += LATENCY + size / BYTES_PER_SECOND + delay
        self._sample(name, queued=queued)
        self._end(size, self.collectives)

    def _post(self, peer, size=None):
        transfer, sends = Transfer(self, size), size is not None
        pair = (self.rank, peer) if sends else (peer, self.rank)
        if sends:
            self.serials[peer] += 1
            transfer.serial = self.serials[peer]
            self._put(SEND, size, peer=peer, serial=transfer.serial)
        if waiting := self.job.unmatched[pair, not sends]:
            transfer.other = waiting.pop(0)
            transfer.other.other = transfer
        else:
            self.job.unmatched[pair, sends].append(transfer)
        return transfer

    async def _finish(self, transfers):
        await until(lambda: all(each.done_at() is not None for each in transfers))
        self.now = max(self.now, *(each.done_at() for each in transfers))
        for each in transfers:
            if each.size is None:
                send = each.other
                self._put(RECEIVE, send.size, each.call, send.rank.rank, serial=send.serial)

    def _begin(self, name, kind, peer=-1, tag=-1):
        frame = sys._getframe(2)
        file = "" if kind == "environment" else frame.f_code.co_filename
        site = name, kind, file, frame.f_lineno * bool(file)
        if site not in self.sites:
            self.sites[site] = len(self.sites) + 1
            facts = dict(zip(("name", "kind", "file", "line"), site, strict=True))
            self._define(site=self.sites[site], caller="", **facts)
        self.calls, self.calling = self.calls + 1, name
        self._put(BEGIN, extra=self.sites[site], peer=peer, tag=tag)

    def _end(self, size=0, collective=0):
        self.now += OVERHEAD
        self._sample(self.calling)
        self._put(END, size, serial=collective)

    def _frame(self, name):
        if name not in self.frames:
            self.frames[name] = len(self.frames) + 1
            file, _, function = name.rpartition(":")
            place = {"file": file or f"/on/{self.rank}/solver.py", "first": len(name), "line": 50}
            self.lines.append({"frame": self.frames[name], "function": function, **place})
        return self.frames[name]

    def _sample(self, call, asleep=False, queued=False):
        while (time := (self.samples + 1) * PERIOD) <= self.now:
            self.samples += 1
            times = [round(1e9 * each) for each in (time, PERIOD, PERIOD * self.was_queued)]
            self.was_queued = queued  # the kernel tells afterwards
            self.lines.append([*times, int(asleep), call, 0, *self.stack])

    def _put(self, kind, size=0, extra=0, peer=-1, tag=0, serial=0):
        time = round(1e9 * self.now)
        self.data += RECORD.pack(kind, 0, self.calls, time, size, extra, peer, tag, 1, serial)

    def _define(self, **facts):
        text = json.dumps(facts).encode()
        text += b" " * (45 - len(text) % 46) + b"\n"
        for start in range(0, len(text), 46):
            self.data += bytes([TEXT, 0]) + text[start : start + 46]


def play(program, size):
    """Return each rank's file of records."""
    return [bytes(rank.data) for rank in _run(program, size)]


def _run(program, size, cpus=None):
    """Ranks that are stuck end without Finalize, as if killed."""
    job = types.SimpleNamespace(unmatched=defaultdict(list), arrivals=defaultdict(list))
    ranks = [Rank(job, rank, size, cpus or [rank]) for rank in range(size)]
    running, progress = {rank: program(rank) for rank in ranks}, None
    while progress != (progress := sum(len(rank.data) for rank in ranks)):
        for rank, coroutine in list(running.items()):
            try:
                coroutine.send(None)
            except StopIteration:
                running.pop(rank)
                rank.call("Finalize", "environment")
    return ranks


def write(directory, program, size, cpus=None):
    os.makedirs(directory, exist_ok=True)
    for rank in _run(program, size, cpus):
        with open(path := rank_file(directory, rank.rank), "wb") as file:
            file.write(rank.data)
        if rank.frames:
            with open(stacks_file(path), "w") as file:
                file.writelines(json.dumps(line) + "\n" for line in rank.lines)
    return directory
