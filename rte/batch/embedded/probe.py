"""Ask hosts for their `survey`, reaching them just as mpirun would."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rte.base import param_sources
from rte.base.model import App, JobSpec, Node
from rte.batch.embedded import survey
from rte.batch.model import Host, Seat
from rte.launcher import pls
from rte.launcher.pls.failure import HostFailure
from rte.launcher.pls.link import readable
from rte.launcher.pls.remote import step_timeout


def ask(hosts: Sequence[Host], sample: bool = False) -> dict[str, dict[str, Any] | str]:
    """Return each host's answer, or why it gave none."""
    answers: dict[str, dict[str, Any] | str] = {}
    nodes = [Node(host.name, user=host.user, port=host.port) for host in hosts if not host.local]
    spec = JobSpec((App(("true",)),), params=param_sources.load(), quiet=True)
    launcher = pls.select(spec, survey.__name__)

    def question(link: pls.Link | HostFailure) -> dict[str, Any] | str:
        if isinstance(link, HostFailure):
            return link.cause
        try:
            os.write(link.write_fd, json.dumps({"sample": sample}).encode() + b"\n")
            line = b""
            while not line.endswith(b"\n") and readable(link.read_fd, step_timeout(spec)):
                line += os.read(link.read_fd, 1 << 16) or b"\n"
            return dict(json.loads(line))
        except (OSError, ValueError):
            return "it stopped answering"

    try:
        with ThreadPoolExecutor(64) as threads:
            found = threads.map(question, launcher.attempt(nodes))
            answers = dict(zip((node.name for node in nodes), found, strict=True))
    finally:
        launcher.close()
    return answers | {host.name: survey.gather(sample) for host in hosts if host.local}


def unreachable(seats: Sequence[Seat]) -> dict[str, str]:
    """Return those of a task's hosts that are down, each with the reason."""
    hosts = [Host(seat.host, False, seat.user, seat.port) for seat in seats if not seat.local]
    return {name: answer for name, answer in ask(hosts).items() if isinstance(answer, str)}
