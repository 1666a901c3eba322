"""Start daemons on other hosts. Components differ only in how they get a stream to each."""

from __future__ import annotations

import os
import resource
import socket
import sys
import time
from collections.abc import Callable, Container, Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any, Protocol

from rte.base.errors import RteError
from rte.base.model import JobSpec, Node
from rte.launcher.pls import bootstrap, command, launch_agent, openssh
from rte.launcher.pls.failure import HostFailure
from rte.launcher.pls.fanout import Fanout
from rte.launcher.pls.handshake import VERSION, Handshake, NoInput
from rte.launcher.pls.link import Carrier, Link
from rte.launcher.pls.shipping import Cargo

SECONDS_PER_HOST = 0.1  # all hosts share the head's CPU, so a large launch may take longer
FILES_PER_HOST = 4  # for the ssh command: its socket, its log, and both ends of its terminal
FILES_IN_PASSING = 6  # for a helper such as `ssh -G`, of which few run at a time
FOR_EVER = 1e6  # seconds; poll(2) takes no more than twice this


class Component(Protocol):
    def prepare(self, nodes: Sequence[Node], timeout: float) -> None:
        """Do what is done once for a batch of hosts."""

    def connect(self, node: Node, timeout: float) -> tuple[socket.socket, Carrier]:
        """Run the handshake's command on a host, from that host's thread."""

    def close(self, deadline: float) -> None:
        """Give up what the hosts shared."""


class Shell(Protocol):
    """What runs a command on one host at a time."""

    def run(self, node: Node, argv: Sequence[str], timeout: float) -> tuple[socket.socket, Carrier]:
        """Return the command's standard input and output."""

    def close(self, deadline: float) -> None:
        """Give up what the hosts shared."""


class ByShell:
    def __init__(self, shell: Shell, handshake: Handshake) -> None:
        self.shell = shell
        self.handshake = handshake

    def prepare(self, nodes: Sequence[Node], timeout: float) -> None:
        return

    def connect(self, node: Node, timeout: float) -> tuple[socket.socket, Carrier]:
        return self.shell.run(node, self.handshake.argv(), timeout)

    def call_back(self, node: Node, timeout: float) -> tuple[socket.socket, Carrier]:
        from rte.launcher.pls import callback

        return callback.connect(self.shell.run, self.handshake, node, timeout)

    def close(self, deadline: float) -> None:
        self.shell.close(deadline)


def request_for(spec: JobSpec, entry: str, cargo: Cargo) -> dict[str, Any]:
    """Return what `bootstrap` is told first, which is also all that a `Handshake` needs."""
    own = [sys.executable, os.path.realpath(sys.executable), f"python{VERSION}", "python3"]
    return cargo.manifest() | {
        "abi": bootstrap.abi(),
        "entry": entry,
        "agent": launch_agent.prefix(spec.params),
        "pythons": [spec.remote_python] if spec.remote_python else list(dict.fromkeys(own)),
        "relay": None,  # in a tree, what `rte.launcher.overlay.relay` needs
    }


class Remote:
    """One that is made `beside` another shares its logins, and so asks for no passphrase again."""

    def __init__(
        self,
        spec: JobSpec,
        component: str,
        handshake: Handshake,
        fanout: Fanout,
        beside: Remote | None = None,
    ) -> None:
        self.fanout = fanout
        self._spec = spec
        self._handshake = handshake
        self._component = component
        self._components: dict[str, Component] = {}
        self._shell: Callable[[], Shell] = beside._shell if beside else cache(self._make_shell)

    def start(self, nodes: Sequence[Node], here: Container[str]) -> dict[str, Link | HostFailure]:
        """Start all `nodes` at once. Those named in `here` need no login, only their files."""
        timeout = step_timeout(self._spec) + SECONDS_PER_HOST * len(nodes)
        allow_files(len(nodes))
        ways = {node.name: "direct" if node.name in here else self._component for node in nodes}
        for way in set(ways.values()):
            self.prepare([node for node in nodes if ways[node.name] == way], timeout, way)
        starts = {n.name: partial(self.start_one, n, timeout, ways[n.name]) for n in nodes}
        return self.fanout.run(starts, quiet=self._spec.quiet)

    def prepare(self, nodes: Sequence[Node], timeout: float, way: str = "") -> Component:
        if (way := way or self._component) not in self._components:
            self._components[way] = self._load(way)
        self._components[way].prepare(nodes, timeout)
        return self._components[way]

    def start_one(self, node: Node, timeout: float, way: str = "") -> Link:
        """Start a host that has been prepared for."""
        component = self._components[way or self._component]
        try:
            return self.link(component.connect, node, timeout)
        except NoInput:
            # SSH passes input, and is not to be given up for a link that is not encrypted.
            if not isinstance(component, ByShell) or not (
                self._handshake.request["agent"] or isinstance(component.shell, command.Rsh)
            ):
                raise
            return self.link(component.call_back, node, timeout)

    def close(self, deadline: float) -> None:
        for component in self._components.values():
            component.close(deadline)

    def link(
        self,
        connect: Callable[[Node, float], tuple[socket.socket, Carrier]],
        node: Node,
        timeout: float,
    ) -> Link:
        began = time.monotonic()
        try:
            stream, carrier = connect(node, timeout)
        except OSError as error:
            raise HostFailure(
                f"mpirun could not make a connection: {error.strerror or error}",
                "If it has run out of open files, raise `ulimit -n`.",
            ) from None
        link = Link(node, stream, carrier)
        link.connect_seconds = time.monotonic() - began
        import_module(
            "rte.launcher.credentials"
        )  # its patterns compile while the host starts Python
        try:
            self._handshake.complete(link, stream, timeout)
        except HostFailure:
            link.close(0)
            raise
        link.start_seconds = time.monotonic() - began - link.connect_seconds
        link.moves = self._handshake.cargo.moves(link.python, link.workdir)
        return link

    def _load(self, name: str) -> Component:
        params = self._spec.params
        if name == "slurm":
            from rte.launcher.pls.slurm import Srun

            return Srun(self._handshake, params)
        return ByShell(command.Direct() if name == "direct" else self._shell(), self._handshake)

    def _make_shell(self) -> Shell:
        params = self._spec.params
        if not command.has_agent(params):
            openssh.prefetch_defaults(step_timeout(self._spec))  # while paramiko is imported
            from rte.launcher.pls.ssh.client import Client

            return Client(params, self.fanout)
        agent = [*command.agent(params), *command.words(params, "plm_rsh_args")]
        if os.path.basename(agent[0]) != "ssh":
            return command.Rsh(agent)
        return openssh.OpenSsh(agent, self.fanout, params.number("heartbeat_timeout"))


def step_timeout(spec: JobSpec) -> float:
    return min(spec.params.number("plm_timeout") or FOR_EVER, FOR_EVER)


def allow_files(hosts: int) -> None:
    """The usual soft limit of 1024 would stop a launch at about 300 hosts."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    passing = FILES_IN_PASSING * min(hosts, 16)
    needed = len(os.listdir("/proc/self/fd")) + FILES_PER_HOST * hosts + passing
    if needed > hard:
        raise RteError(
            f"{hosts} hosts need {needed} open files here, but the hard limit is {hard}.",
            remedy="Raise it (`ulimit -n`, or nofile in limits.conf), or use fewer hosts.",
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(2 * needed, hard)), hard))
