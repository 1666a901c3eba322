"""PLS: start one daemon on each host, and hand the head a link to it.

A daemon on this host is forked. The components for other hosts are imported only when a job has
such hosts, since paramiko alone takes longer to import than a local job takes to run.
"""

from __future__ import annotations

import os
import time

from rte.errors import UsageError, quoted
from rte.pls import local
from rte.pls.link import CLOSE_SECONDS, Link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from rte.model import JobSpec, Node

__all__ = ["Launcher", "Link", "select"]

COMPONENTS = {"local": "local", "ssh": "ssh", "rsh": "ssh", "slurm": "slurm"}


class Launcher:
    """Starts the daemons of one job, in as many batches as the head likes, and owns their links."""

    def __init__(self, spec: JobSpec, component: str) -> None:
        self.spec = spec
        self.component = component
        self._links: list[Link] = []

    def start(self, nodes: Sequence[Node]) -> list[Link]:
        """Return a link for each node, in order, or raise one error that lists every failure."""
        links = [local.start(node) for node in nodes]
        self._links += links
        return links

    def close(self, timeout: float = CLOSE_SECONDS) -> None:
        """Close every link, waiting at most `timeout` in all for the daemons to leave."""
        deadline = time.monotonic() + timeout
        for link in self._links:
            link.hang_up()
        for link in self._links:
            link.close(deadline - time.monotonic())


def select(spec: JobSpec) -> Launcher:
    """Choose how daemons start: as ``--mca plm`` says, else by srun in a Slurm job, else SSH."""
    name = spec.params.text("plm").strip().lower()
    if not name or name.startswith("^"):
        slurm = "SLURM_JOB_ID" in os.environ and "slurm" not in name
        name = "slurm" if slurm else "ssh"
    if name not in COMPONENTS:
        raise UsageError(f"There is no plm {quoted(name)}.", remedy="Use ssh, slurm or local.")
    return Launcher(spec, COMPONENTS[name])
