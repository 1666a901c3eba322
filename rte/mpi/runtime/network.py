"""Starts the engine's TCP transport, and tells it where other processes listen.

A process's address says where it listens: ``stack/port/ip,ip``.
"""

from functools import cache

from rte.mpi.base import parameters, pmi_session
from rte.mpi.binding.core import process, transports
from rte.mpi.binding.core.process import Process
from rte.mpi.runtime import interfaces

_PATIENCE = 15.0  # the default of heartbeat_timeout
_TIME_TO_TELL = 10.0


@cache
def _listener() -> tuple[int, int]:
    """Its descriptor, which is never closed, and its port."""
    listener = interfaces.open_listener()
    listener.setblocking(False)
    port: int = listener.getsockname()[1]
    return listener.detach(), port


@cache
def listen() -> str:
    """Open this process's port, and return its address."""
    addresses = ",".join(interfaces.offered_addresses()[: transports.MOST_ADDRESSES])
    return f"{interfaces.network_stack()}/{_listener()[1]}/{addresses}"


def patience() -> float:
    """If the job outlives a host, the launcher must have the time to give that one up first."""
    seconds = float(parameters.parameter("heartbeat_timeout") or _PATIENCE)
    return 3 * seconds + _TIME_TO_TELL if seconds and pmi_session.recovers else seconds


def logs() -> bool:
    return parameters.flag("btl_base_verbose", False)


@cache
def start_answering() -> None:
    transports.start_tcp(_listener()[0], process.me.secret, patience(), logs())


def introduce(peer: Process) -> None:
    transports.set_address(peer, *routes(peer.address), peer.secret)


def routes(address: str) -> tuple[int, list[str]]:
    """Return the port, and the addresses that are worth calling."""
    stack, port, listed = address.split("/")
    own_stack, own_addresses = _own()
    addresses = listed.split(",")
    if stack == own_stack:
        return int(port), addresses[:1]
    # Loopback, and a bridge such as docker0 with the same address on every host, lead back here.
    return int(port), [each for each in addresses if each not in own_addresses]


@cache
def _own() -> tuple[str, set[str]]:
    return interfaces.network_stack(), {address for _, address in interfaces.own_addresses()}
