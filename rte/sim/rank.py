"""A rank's side of a simulation: it hands its actions to the sequencer, and waits for its turn."""

import _socket
import _thread
import os
import sys
import time
from collections import Counter
from functools import wraps
from math import inf
from typing import Any

from rte.mpi import diagnosis, process
from rte.sim import limits, seam, wire
from rte.sim.depot import Depot

_STRANDED = "a wait that only a thread or a timer could end"
_WAITING_FOR_REAL = ("rte", "subprocess", "multiprocessing", "concurrent", "psutil")


class Rank:
    """Making one joins the simulation."""

    def __init__(self, address: str) -> None:
        self._sequencer = _socket.socket(_socket.AF_UNIX)
        self._sequencer.settimeout(None)
        self._sequencer.connect(f"\0{address}")
        self._pid = os.getpid()
        wire.write(self._sequencer, (process.me.rank, self._pid))
        attached = self._sequencer.recvmsg(1, _socket.CMSG_SPACE(4), _socket.MSG_CMSG_CLOEXEC)[1]
        descriptor = int.from_bytes(attached[0][2], sys.byteorder)
        self._depot = Depot(descriptor, process.me.rank * wire.DEPOT_SHARE, wire.DEPOT_SHARE)
        placement, self.host, self._speed, cores, own_speed = wire.read(self._sequencer)
        for member, host in zip(process.world, placement, strict=True):
            member.host = host
        self._crowded = Counter(placement)[process.me.host] > cores
        self._obstacle = ""  # why it cannot pause
        limits.impose()
        self._take_over_sleep()
        seam.install(self, process.world, own_speed / self._speed)

    def start_clock(self) -> None:
        seam.start_clock(0)

    def wtime(self) -> float:
        if self._crowded and self._is_on_the_clock():  # only the sequencer knows what it has lost
            self.pause(wire.NOTHING, 0)
        return seam.wtime()

    def spend(self, flops: float, seconds: float) -> None:
        seam.spend(flops / self._speed + seconds)

    def pause(self, awaited: wire.Awaited, seconds: float) -> bool:
        """Let the others run. False means that nothing in the simulation can end the pause."""
        limits.check_thread()
        if self._obstacle is _STRANDED and seconds == inf:
            return False
        if what := seam.take_refusal() or self._obstacle:
            raise limits.refusal(what)
        self._obstacle = "communicating in a signal handler, or after one has ended a wait"
        self._hand_in(wire.PAUSE, awaited, seconds)
        answer: wire.Answer = wire.read(self._sequencer)
        moment, completions, arrivals = answer
        for token, delivery in completions:
            if delivery:
                sender, envelope, data = delivery
                seam.deliver(token, process.world[sender], envelope, data, self._depot.get)
        for message, sender, envelope in arrivals:
            seam.keep(message, process.world[sender], envelope)
        if moment < inf:
            self._obstacle = ""
            seam.start_clock(moment)
        else:
            self._obstacle = _STRANDED
        seam.conclude(completions)
        return moment < inf

    def waits_for_a_thread(self, subject: Any) -> bool:
        """Such a wait, for a file or a generalized request, is real and takes no simulated time."""
        if not _thread._count():
            return False
        limits.check_thread()
        operations = diagnosis.operations_in(subject)
        return bool(operations) and not any(operation.waits() for operation in operations)

    def finish(self) -> None:
        """It awaits no answer, since a rank that fails must not wait for the others."""
        if not self._obstacle:
            self._hand_in(wire.FINISH)
        self._obstacle = "communicating after the end of the program"
        self._sequencer.close()
        if what := seam.take_refusal():
            limits.abort(what)

    def _hand_in(self, *last: object) -> None:
        moment = seam.stop_clock()
        wire.write(self._sequencer, [*seam.take_actions(self._depot.put), (moment, *last)])

    def _is_on_the_clock(self) -> bool:
        return not self._obstacle and seam.is_own_thread() and os.getpid() == self._pid

    def _take_over_sleep(self) -> None:
        """As in SMPI, the program sleeps in simulated time. A wait for a child process is real."""
        really = time.sleep

        @wraps(really)  # so it can still be pickled
        def sleep(seconds: float, /) -> None:
            caller = sys._getframe().f_back
            module = caller.f_globals.get("__name__", "") if caller else ""
            is_real = module.partition(".")[0] in _WAITING_FOR_REAL
            if is_real or not self._is_on_the_clock() or not 0 <= seconds < inf:
                really(seconds)
            else:
                self.pause(wire.NOTHING, float(seconds))

        for module in list(sys.modules.values()):  # `time`, and those that imported the name
            if type(module) is type(sys) and vars(module).get("sleep") is really:
                module.sleep = sleep  # type: ignore[attr-defined]
