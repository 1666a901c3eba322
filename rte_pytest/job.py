"""One mpirun on this host, whose ranks run pytest and wait for orders."""

from __future__ import annotations

import os
import select
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import Connection
from typing import Any

import pytest

from rte.base.sockets import own_peer
from rte.batch import launch
from rte.batch.reports import Reports
from rte_pytest import ORDERS_VARIABLE

_PATIENCE = 1.0  # seconds; after that, what mpirun has said is not about a crash


class JobEnded(Exception):
    """Its text is what mpirun and the ranks have written to stderr."""


class Job:
    def __init__(self, config: pytest.Config, size: int, env: Mapping[str, str]) -> None:
        self._resources = resources = ExitStack()
        self._link: Connection[Any, Any] | None = None
        self._said = b""
        self._echoes = config.getoption("capture") == "no"
        address = f"rte-pytest-{os.urandom(12).hex()}"
        self._listener = resources.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind("\0" + address)
        self._listener.listen()
        supervisor = resources.enter_context(closing(Reports()))  # ends mpirun if we are killed
        scratch = resources.enter_context(tempfile.TemporaryDirectory(prefix="rte-pytest-"))
        variables = {**launch.outside_any_rank(env), **supervisor.variables}
        variables[ORDERS_VARIABLE] = address
        if config.pluginmanager.has_plugin("_cov"):  # or it would erase our data as it starts
            variables["COVERAGE_FILE"] = f"{scratch}/coverage"
        invocation = config.invocation_params
        flags = ["-n", str(size), "--host", f"localhost:{size}", "--bind-to", "none"]
        flags += ["--oversubscribe", "--mpi", "rte", "--stdin", "none", "--preload", "pytest"]
        python = [sys.executable, *["-P"] * ({"", str(invocation.dir)}.isdisjoint(sys.path))]
        self._mpirun = subprocess.Popen(
            [*launch.mpirun(), *flags, *python, "-m", "pytest", *map(str, invocation.args)],
            cwd=invocation.dir,
            env=variables,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        assert self._mpirun.stderr
        self._stderr = self._mpirun.stderr.fileno()

    def send(self, order: object) -> None:
        while not self._link:
            self._await(self._listener.fileno())
            with self._listener.accept()[0] as caller:
                caller.settimeout(None)
                if own_peer(caller):
                    self._link = self._resources.enter_context(Connection(caller.detach()))
        with suppress(ConnectionError):  # `receive` tells why
            self._link.send(order)

    def receive(self) -> Any:
        assert self._link
        self._await(self._link.fileno())
        try:
            return self._link.recv()
        except (EOFError, ConnectionError):
            raise self._ended() from None

    def finish(self) -> None:
        """Wait for the ranks to exit."""
        ended = self._ended()
        if self._mpirun.returncode:
            raise ended
        self.echo()

    def close(self) -> None:
        if self._mpirun.returncode is None:
            self._mpirun.terminate()
            self._mpirun.communicate()
        self._resources.close()

    def echo(self) -> None:
        sys.stderr.write(self._said.decode(errors="replace"))
        sys.stderr.flush()
        self._said = b""

    def _await(self, descriptor: int) -> None:
        poll = select.poll()
        poll.register(descriptor, select.POLLIN)
        poll.register(self._stderr, select.POLLIN)
        while descriptor not in (ready := dict(poll.poll(1000 * _PATIENCE))):
            if ready and not (piece := os.read(self._stderr, 1 << 16)):
                raise self._ended()
            self._said += piece if ready else b""
            if self._echoes or not ready:
                self.echo()

    def _ended(self) -> JobEnded:
        self._said += self._mpirun.communicate()[1]
        text = self._said.decode(errors="replace").strip()
        return JobEnded(text or f"mpirun ended with status {self._mpirun.returncode}.")
