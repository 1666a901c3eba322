"""A rank's side of a simulation: how it joins and leaves, and what the runtime asks of it."""

import _socket
import os
import sys
from collections import Counter
from functools import partial

from rte.mpi.binding.core import process, rank_map
from rte.sim import wire
from rte.sim.rank import calls, clocks, hooks, limits, stopwatch, windows
from rte.sim.rank.message_store import MessageStore


class SimulatedRank:
    """Making one joins the simulation."""

    # For the C library: a real run would not take its calls through Python.
    hold_clock = staticmethod(stopwatch.hold)
    release_clock = staticmethod(partial(stopwatch.release, False))

    def __init__(self, address: str) -> None:
        self._sequencer = _socket.socket(_socket.AF_UNIX)
        self._sequencer.settimeout(None)
        self._sequencer.connect(f"\0{address}")
        connection = self._sequencer.fileno()
        wire.write(connection, (process.me.rank, os.getpid()))
        attached = self._sequencer.recvmsg(1, _socket.CMSG_SPACE(4), _socket.MSG_CMSG_CLOEXEC)[1]
        descriptor = int.from_bytes(attached[0][2], sys.byteorder)
        store = MessageStore(descriptor, process.me.rank * wire.STORE_SHARE, wire.STORE_SHARE)
        placement, self.host, self._speed, cores, own_speed, epochs = wire.read(connection)
        for rank, host in enumerate(placement):
            process.hosts[rank] = process.numbered(rank).host = host
        self._crowded = Counter(placement)[process.me.host] > cores
        limits.impose()
        windows.adapt()
        if own_speed:
            calls.take_off_the_clock()
        self._clocks = clocks.Clocks(self.wtime, epochs)
        stopwatch.install(own_speed / self._speed)
        hooks.install(connection, store, tuple(rank_map.world()))

    def start_clock(self) -> None:
        stopwatch.start(0)

    def wtime(self) -> float:
        if self._crowded and hooks.can_pause():  # only the sequencer knows what it has lost
            hooks.catch_up()
        return stopwatch.wtime()

    def spend(self, flops: float, seconds: float) -> None:
        stopwatch.spend(flops / self._speed + seconds)

    def finish(self) -> None:
        hooks.finish()
        self._sequencer.close()
        self._clocks.run_on()
