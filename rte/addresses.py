"""This host's network addresses, and the choice among them that the user's parameters make."""

import ipaddress
import os
import socket

import psutil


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


def choose(include: str, exclude: str) -> list[str]:
    """The arguments are the values of ``btl_tcp_if_include`` and ``btl_tcp_if_exclude``."""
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
    return chosen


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
