"""This host's network addresses, and the choice among them that the user's parameters make."""

import ctypes
import os
import socket
import struct
from collections.abc import Iterator

# From getifaddrs(3), ip(7) and ipv6(7).
_ENTRY = struct.Struct("PPIP")  # the next one, the interface's name, its flags, the address
_FAMILY, _IPV4, _IPV6 = struct.Struct("H"), struct.Struct("4x4s"), struct.Struct("8x16sI")


def all_addresses() -> list[tuple[str, str]]:
    """Each interface's name with each of its addresses, IPv4 first.

    psutil knows them too, but its import would add a third to a rank's start.
    """
    libc, first = ctypes.CDLL(None, use_errno=True), ctypes.c_void_p()
    if libc.getifaddrs(ctypes.byref(first)):
        raise OSError(f"cannot list the network interfaces: {os.strerror(ctypes.get_errno())}")
    try:
        return sorted(_walk(first.value), key=lambda found: ":" in found[1])
    finally:
        libc.freeifaddrs(first)


def _walk(entry: int | None) -> Iterator[tuple[str, str]]:
    while entry:
        entry, name, _, address = _ENTRY.unpack(ctypes.string_at(entry, _ENTRY.size))
        if address and (text := _as_text(address)):
            yield os.fsdecode(ctypes.string_at(name)), text


def _as_text(address: int) -> str | None:
    (family,) = _FAMILY.unpack(ctypes.string_at(address, _FAMILY.size))
    if family == socket.AF_INET:
        return socket.inet_ntop(family, *_IPV4.unpack(ctypes.string_at(address, _IPV4.size)))
    if family == socket.AF_INET6:
        packed, is_link_local = _IPV6.unpack(ctypes.string_at(address, _IPV6.size))
        return None if is_link_local else socket.inet_ntop(family, packed)  # useless to a peer
    return None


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
    for item in filter(None, map(str.strip, listing.split(","))):
        import ipaddress

        if item == name:
            return True
        try:
            if ipaddress.ip_address(address) in ipaddress.ip_network(item, strict=False):
                return True
        except ValueError:
            continue  # another interface's name
    return False
