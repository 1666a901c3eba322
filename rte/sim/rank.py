"""A rank's side of a simulation: it hands its actions to the sequencer, and waits for its turn."""

import _socket
import _thread
import os
import select
import sys
from collections import Counter
from math import inf
from typing import Any

from rte.mpi import diagnosis, process
from rte.sim import clocks, limits, seam, windows, wire
from rte.sim.depot import Depot

_STRANDED = "a wait that only a thread or a timer could end"
_SOON = 1000  # milliseconds; a longer wait goes on the status page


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
        placement, self.host, self._speed, cores, own_speed, epochs = wire.read(self._sequencer)
        self._answers = select.poll()
        self._answers.register(self._sequencer, select.POLLIN)
        for member, host in zip(process.world, placement, strict=True):
            member.host = host
        self._crowded = Counter(placement)[process.me.host] > cores
        self._obstacle = ""  # why it cannot pause
        limits.impose()
        windows.adapt()
        self._clocks = clocks.Clocks(self, epochs)
        seam.install(self, process.world, own_speed / self._speed)

    def start_clock(self) -> None:
        seam.start_clock(0, 0)

    def wtime(self) -> float:
        if self._crowded and self.is_on_the_clock():  # only the sequencer knows what it has lost
            seam.catch_up()
        return seam.wtime()

    def spend(self, flops: float, seconds: float) -> None:
        seam.spend(flops / self._speed + seconds)

    def ask(self, moment: float, awaited: wire.Awaited, seconds: float) -> bool:
        """Begin a pause, unless it is one that nothing in the simulation can end any more."""
        limits.check_thread()
        if self._obstacle is _STRANDED and seconds == inf:
            return False
        if what := seam.take_refusal() or self._obstacle:
            raise limits.refusal(what)
        self._obstacle = "communicating in a signal handler, or after one has ended a wait"
        self._hand_in(moment, wire.PAUSE, awaited, seconds)
        return True

    def is_answered_soon(self) -> bool:
        return bool(self._answers.poll(_SOON))

    def resume(self) -> bool:
        """Wait for the answer. False means that nothing in the simulation can end the pause."""
        answer: wire.Answer = wire.read(self._sequencer)
        moment, horizon, completions, arrivals = answer
        for token, delivery in completions:
            if delivery:
                sender, envelope, data = delivery
                seam.deliver(token, process.world[sender], envelope, data, self._depot.get)
        for message, sender, envelope in arrivals:
            seam.keep(message, process.world[sender], envelope)
        if moment < inf:
            self._obstacle = ""
            seam.start_clock(moment, horizon)
        else:
            self._obstacle = _STRANDED
        seam.conclude(completions)
        return moment < inf

    def waits_for_a_thread(self, subject: Any) -> bool:
        """Such a wait, as for a generalized request, is real and takes no simulated time."""
        if not _thread._count():
            return False
        limits.check_thread()
        operations = diagnosis.operations_in(subject)
        return bool(operations) and not any(operation.waits() for operation in operations)

    def finish(self) -> None:
        """It awaits no answer, since a rank that fails must not wait for the others."""
        if not self._obstacle:
            self._hand_in(seam.now(), wire.FINISH)
        self._obstacle = "communicating after the end of the program"
        self._sequencer.close()
        self._clocks.run_on()
        if what := seam.take_refusal():
            limits.abort(what)

    def _hand_in(self, moment: float, *last: object) -> None:
        seam.stop_clock(moment)
        wire.write(self._sequencer, [*seam.take_actions(self._depot.put), (moment, *last)])

    def is_on_the_clock(self) -> bool:
        return not self._obstacle and seam.is_own_thread() and os.getpid() == self._pid
