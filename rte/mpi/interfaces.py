"""Which addresses and ports of this host TCP may use."""

import errno
import ipaddress
import os
import socket
import zlib
from pathlib import Path

import psutil

from rte.mpi import launcher

_MOST_ADDRESSES = 16  # a card must fit one value of the registry
_LAST_PORT = 65535


def network_stack() -> str:
    """The same for all processes that share a loopback interface."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    return f"{zlib.crc32(boot):x}-{os.stat('/proc/self/ns/net').st_ino:x}"


def all_addresses() -> list[tuple[str, str]]:
    """Each interface's name with each of its addresses, IPv4 first."""
    interfaces = psutil.net_if_addrs()
    return [
        (name, entry.address)
        for family in (socket.AF_INET, socket.AF_INET6)
        for name, entries in interfaces.items()
        for entry in entries
        if entry.family == family and "%" not in entry.address  # link-local: useless to a peer
    ]


def offered_addresses() -> list[str]:
    include, exclude = (launcher.parameter(f"btl_tcp_if_{way}") for way in ("include", "exclude"))
    present = all_addresses()
    chosen = [
        address
        for name, address in present
        if (
            _is_listed(name, address, include)
            if include
            else not _is_listed(name, address, exclude)
        )
    ]
    if not chosen:
        raise OSError(
            f"btl_tcp_if_{'include' if include else 'exclude'} '{include or exclude}' leaves no "
            f"interface of {os.uname().nodename}, which has "
            + ", ".join(f"{name} ({address})" for name, address in present)
        )
    return chosen[:_MOST_ADDRESSES]


def _is_listed(name: str, address: str, listing: str) -> bool:
    for item in (item.strip() for item in listing.split(",")):
        if item == name:
            return True
        try:
            if ipaddress.ip_address(address) in ipaddress.ip_network(item, strict=False):
                return True
        except ValueError:
            continue  # another interface's name
    return False


def open_listener() -> socket.socket:
    lowest = int(launcher.parameter("btl_tcp_port_min_v4") or 0)
    count = int(launcher.parameter("btl_tcp_port_range_v4") or 0) or _LAST_PORT
    ports = range(lowest, min(lowest + count, _LAST_PORT + 1)) if lowest else range(1)
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    for port in ports:
        try:
            return socket.create_server(
                ("", port), family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=both
            )
        except OSError as failure:
            if failure.errno != errno.EADDRINUSE:
                raise
    raise OSError(
        f"ports {ports[0]} to {ports[-1]} of {os.uname().nodename} are all in use, and each rank "
        "needs one; raise btl_tcp_port_range_v4"
    )
