"""``--max-restarts`` and ``-n MIN:MAX``: start each attempt on the hosts that answer."""

from __future__ import annotations

import os
import sys

from rte.base.text import counted
from rte.launcher.head import wording
from rte.launcher.head.spares import Spares
from rte.protocol.link import STDIN

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from rte.base.model import Inventory, JobMap, JobSpec
    from rte.launcher.head.hosts import Hosts
    from rte.launcher.head.output import Output
    from rte.launcher.head.spares import Placed
    from rte.launcher.pls import Launcher
    from rte.launcher.pls.failure import HostFailure


class Restarts:
    """Make it before the first attempt has read any input. Some hosts may be known to be `down`."""

    def __init__(
        self,
        spec: JobSpec,
        inventory: Inventory,
        down: Mapping[str, HostFailure],
        launcher: Launcher,
        new_hosts: Callable[[JobSpec], Hosts],
    ) -> None:
        self._spares = Spares(spec, inventory, down)
        self._launcher = launcher
        self._new_hosts = new_hosts
        self._stdin_start = _stdin_offset()
        self._previous = self._spares.first_map

    def place(self) -> Placed:
        return self._spares.place()

    def start(self, spec: JobSpec, hosts: Hosts | None) -> tuple[Hosts, Placed]:
        """Start an attempt's daemons. Only the first has `hosts` already, from probing."""
        launcher = self._launcher
        while True:
            placed = self._spares.place()
            nodes = placed[1].nodes
            if launcher.lacks_checkpoints(nodes):
                launcher.gather_checkpoints(nodes)
                if hosts:
                    hosts.loop.close()
                hosts = None
            if not hosts:
                launcher.close()
                hosts = self._new_hosts(spec)
            if not (failures := hosts.attempt(nodes)):
                self._tell_of(placed[1])
                if self._stdin_start is not None:  # only now is no earlier rank left to read it
                    os.lseek(STDIN, self._stdin_start, os.SEEK_SET)
                return hosts, placed
            self._spares.failed(failures)

    def prepare(self, spec: JobSpec, hosts: Hosts, output: Output) -> JobSpec:
        """Close what the failed attempt used here, and return the next one's spec."""
        if not output.backlog:  # or a thread still writes, and will wake the loop
            output.close()
            hosts.loop.close()
        self._spares.next_attempt(
            host.name for host in hosts.by_name.values() if host.loss and not host.link.node.local
        )
        spec = spec.replace(restarts=spec.restarts + 1)
        _say(f"restart {spec.restarts} of {spec.max_restarts}.")
        return spec

    def _tell_of(self, job_map: JobMap) -> None:
        causes: dict[str, list[str]] = {}
        for host, failure in self._spares.down.items():
            causes.setdefault(failure.cause, []).append(host)
        for cause, names in causes.items():
            _say(f"could not start on {wording.hosts(names)}: {cause}.")
        before, now = ({node.name: 0 for node in each.nodes} for each in (self._previous, job_map))
        self._previous = job_map
        changes = [
            f"{word} {wording.hosts(names)}"
            for word, names in (
                ("without", [name for name in before if name not in now]),
                ("with", [name for name in now if name not in before]),
            )
            if names
        ]
        if changes:
            _say(f"going on {' and '.join(changes)}: {counted(len(job_map.ranks), 'rank')} in all.")


def _say(text: str) -> None:
    print(f"mpirun: {text}", file=sys.stderr, flush=True)


def _stdin_offset() -> int | None:
    """Return None for a pipe or a terminal, which cannot be read again."""
    try:
        return os.lseek(STDIN, 0, os.SEEK_CUR)
    except OSError:
        return None
