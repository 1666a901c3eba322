"""Runs the sequencer in a thread of mpirun, with a socket to each rank."""

import os
import resource
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack

from rte.base import linux
from rte.base.errors import RteError
from rte.protocol.pmi_client import peer_is_this_user
from rte.sim import wire
from rte.sim.platform.model import Host
from rte.sim.sequencer.sequencer import Sequencer

_DESERTION = RteError(
    "a rank has left the simulation in the middle of a wait.",
    remedy="A signal handler that ends a wait cannot be simulated.",
)


class Server:
    """`own_speed` turns CPU time into flops; 0 leaves computation out."""

    def __init__(self, hosts: Sequence[Host], own_speed: float) -> None:
        self.address = f"rte-sim-{os.urandom(8).hex()}"
        self.sequencer = Sequencer(hosts)
        self.failure: Exception | None = None
        self.failed = os.eventfd(0)  # readable once there is a failure
        self.pids: dict[int, int] = {}  # by rank, of those that have joined
        self.turn: int | None = None  # the rank that all wait for
        self._hosts, self._speed = hosts, own_speed
        self._sockets: list[socket.socket] = []  # kept open until mpirun ends
        self._connections: dict[int, int] = {}  # their descriptors, by rank
        self._thread = threading.Thread(target=self._serve, name="sequencer", daemon=True)

    def start(self) -> None:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"\0{self.address}")
        self._listener.listen(len(self._hosts))
        self._thread.start()

    def wait(self) -> None:
        """After the ranks have ended well: their last scripts may still be playing out."""
        self._thread.join()

    def is_at_work(self) -> bool:
        return self._thread.is_alive()

    def _serve(self) -> None:
        try:
            self._admit()
            self._take_turns()
        except Exception as failure:
            self.failure = _DESERTION if isinstance(failure, ConnectionError) else failure
            os.eventfd_write(self.failed, 1)
        self.turn = None

    def _admit(self) -> None:
        numbers: dict[Host, int] = {}
        epochs: dict[str, int] = {}
        placement = [numbers.setdefault(host, len(numbers)) for host in self._hosts]
        with self._listener, ExitStack() as closing:
            closing.callback(os.close, store := linux.memfd_create("rte-store"))
            os.ftruncate(store, len(self._hosts) * wire.STORE_SHARE)
            while len(self._connections) < len(self._hosts):
                connection, _ = self._listener.accept()
                if not peer_is_this_user(connection):
                    connection.close()
                    continue
                rank, pid = wire.read(connection.fileno())
                self._sockets.append(connection)
                self._connections[rank], self.pids[rank] = connection.fileno(), pid
                socket.send_fds(connection, [b"\0"], [store])
                host = self._hosts[rank]
                # By now all are in Init, so no rank's clock goes back.
                epochs = epochs or {"time": time.time_ns(), "monotonic": time.monotonic_ns()}
                facts = placement, host.name, host.speed, host.cores, self._speed, epochs
                wire.write(connection.fileno(), facts)

    def _take_turns(self) -> None:
        self._take_scripts(range(len(self._hosts)))
        while answers := self.sequencer.advance():
            due = sorted(answers)
            # Timed ranks run one by one, or each would pay for the others' use of its core.
            for together in [[rank] for rank in due] if self._speed else [due]:
                for rank in together:
                    wire.write(self._connections[rank], answers[rank])
                self._take_scripts(together)
        for rank, answer in self.sequencer.stranded().items():
            wire.write(self._connections[rank], answer)

    def _take_scripts(self, running: Sequence[int]) -> None:
        for rank in running:
            self.turn = rank
            self.sequencer.take_script(rank, wire.read(self._connections[rank]))
        self.turn = None
