"""Reach a host through a program's standard input and output, such as those of ``ssh``."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress

from rte.errors import UsageError, quoted
from rte.model import Node
from rte.params import Params
from rte.pls.handshake import Handshake
from rte.pls.link import Carrier, Log


class Process(Carrier):
    """A helper in a session of its own, so that Ctrl-C reaches the ranks and not their link."""

    def __init__(self, argv: Sequence[str]) -> None:
        self.stream, theirs = socket.socketpair()
        self._log = Log()
        with theirs:
            fd = theirs.fileno()
            self._child = subprocess.Popen(
                argv, stdin=fd, stdout=fd, stderr=self._log.fd, start_new_session=True
            )

    def printed(self) -> bytes:
        return self._log.tail()

    def release(self, deadline: float) -> None:
        stop(self._child, deadline)
        self._log.close()


def stop(child: subprocess.Popen[bytes], deadline: float) -> None:
    """Give the leader of a session until `deadline` to exit, then kill its group."""
    try:
        child.wait(max(0, deadline - time.monotonic()))
    except subprocess.TimeoutExpired:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            child.wait(1)


class Direct:
    """mpirun's own host, when it too needs a directory of preloaded files."""

    def __init__(self, handshake: Handshake) -> None:
        self._handshake = handshake
        self._processes: list[Process] = []

    def prepare(self, nodes: Sequence[Node], timeout: float) -> None:
        return

    def connect(self, node: Node, timeout: float) -> tuple[socket.socket, Carrier]:
        process = Process(self._argv(node))
        self._processes.append(process)
        return process.stream, process

    def close(self, deadline: float) -> None:
        """Any that still runs has no link yet, since the start was interrupted."""
        for process in self._processes:
            process.release(0)

    def _argv(self, node: Node) -> list[str]:
        return self._handshake.argv()


class Rsh(Direct):
    """The user's ``plm_rsh_agent``, called as ``AGENT [OPTIONS] HOST COMMAND``."""

    def __init__(self, handshake: Handshake, params: Params) -> None:
        super().__init__(handshake)
        self._agent = [*agent(params), *words(params, "plm_rsh_args")]

    def _argv(self, node: Node) -> list[str]:
        options = login_options(node)
        if os.path.basename(self._agent[0]) == "ssh":
            # No terminal may come between; and ssh must not outlive a host that has vanished.
            options += ["-T", "-x", "-oServerAliveInterval=15"]
        return [*self._agent, *options, node.name, self._handshake.command()]


def login_options(node: Node) -> list[str]:
    user = ["-l", node.user] if node.user else []
    return [*user, "-p", str(node.port)] if node.port else user


def words(params: Params, name: str) -> list[str]:
    try:
        return shlex.split(params.text(name))
    except ValueError as error:
        raise UsageError(
            f"{name} cannot be split into words: {quoted(params.text(name))}.", f"{error}."
        ) from None


def agent(params: Params) -> list[str]:
    """Like Open MPI, take the first of ``ssh : rsh`` that is installed."""
    remaining = [*words(params, "plm_rsh_agent"), ":"]
    while remaining:
        end = remaining.index(":")
        if end and shutil.which(remaining[0]):
            return remaining[:end]
        remaining = remaining[end + 1 :]
    raise UsageError(
        f"plm_rsh_agent names no installed program: {quoted(params.text('plm_rsh_agent'))}.",
        remedy="Give its full path, or leave the parameter out to use the built-in SSH client.",
    )
