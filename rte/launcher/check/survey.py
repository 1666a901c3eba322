"""Runs on each host in place of the daemon, and answers two lines of JSON with two of its own.

The first asks for the host's facts, among them a port and an address on its fabric. The second
lists those of other hosts, and the reply names the hosts that could not be reached.
"""

from __future__ import annotations

import importlib.metadata
import importlib.util
import json
import os
import platform
import secrets
import socket
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ipaddress import ip_address
from typing import Any, NoReturn

from rte.base import addresses, rdma
from rte.launcher import gpus, hostinfo
from rte.launcher.check.fabric import Probe

REACH_SECONDS = 3.0

_probe = Probe()


def main(read_fd: int, write_fd: int) -> NoReturn:
    with open(read_fd, closefd=False) as questions, open(write_fd, "w", closefd=False) as answers:
        for step, line in zip((describe, _try_networks), questions, strict=False):
            print(json.dumps(step(json.loads(line))), file=answers, flush=True)
        questions.read()  # others may still be calling our port
    _probe.close()
    os._exit(0)


def describe(request: Mapping[str, Any]) -> dict[str, object]:
    fabric = _probe.describe(request["fabric"])
    sys.path[:0] = request["python_path"]
    directory = request["directory"]
    return {
        "python": platform.python_version(),
        "rte": _version("rte-mpi"),
        "cores": hostinfo.usable_cores(),
        "load": round(os.getloadavg()[0], 2),
        "gpus": gpus.describe(os.environ),
        "directory": os.path.isdir(directory) and os.access(directory, os.X_OK),
        "missing": [path for path in request["programs"] if not os.access(path, os.R_OK)],
        "packages": package_versions(request["packages"]),
        "contact": _open_port(request["ports"], _addresses(*request["interfaces"])),
        "fabric": fabric,
        "locked_memory": rdma.lockable_memory(),
    }


def _try_networks(contacts: Mapping[str, Any]) -> dict[str, list[str]]:
    return {"tcp": unreachable(contacts["tcp"]), "fabric": _probe.unreached(contacts["fabric"])}


def package_versions(names: Sequence[str]) -> dict[str, tuple[str, str] | None]:
    """Map each name to its distribution and version, or to None if it cannot be imported."""
    providers = importlib.metadata.packages_distributions() if names else {}
    versions: dict[str, tuple[str, str] | None] = dict.fromkeys(names)
    for name in filter(importlib.util.find_spec, names):
        distribution = providers.get(name, [name])[0]
        versions[name] = distribution, _version(distribution) or ""
    return versions


def unreachable(contacts: Mapping[str, Mapping[str, Any]]) -> list[str]:
    calls = [(name, address) for name in contacts for address in contacts[name]["addresses"]]
    with ThreadPoolExecutor(max(1, len(calls))) as pool:
        answered = pool.map(lambda call: _answers(call[1], contacts[call[0]]), calls)
        reached = {name for (name, _), success in zip(calls, answered, strict=True) if success}
    return [name for name in contacts if name not in reached]


def _version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def _open_port(ports: Sequence[int], offered: list[str]) -> dict[str, object] | None:
    """Greet callers with a token: several hosts may have one address, such as docker0's."""
    token = secrets.token_hex(8)
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    for port in range(*ports):
        with suppress(OSError):
            server = socket.create_server(("", port), family=family, dualstack_ipv6=both)
            threading.Thread(target=_greet, args=(server, token), daemon=True).start()
            return {"addresses": offered, "port": server.getsockname()[1], "token": token}
    return None


def _greet(server: socket.socket, token: str) -> None:
    while True:
        with suppress(OSError), server.accept()[0] as caller:
            caller.sendall(token.encode())


def _addresses(include: str, exclude: str) -> list[str]:
    """Return those that ranks would offer to other hosts."""
    try:
        chosen = addresses.choose(include, exclude)
    except OSError:
        return []
    return [address for address in chosen if not ip_address(address).is_loopback]


def _answers(address: str, contact: Mapping[str, Any]) -> bool:
    try:
        with socket.create_connection((address, contact["port"]), REACH_SECONDS) as stream:
            return bool(stream.recv(64) == contact["token"].encode())
    except OSError:
        return False
