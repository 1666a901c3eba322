"""What a host has of RDMA, and what the user's parameters ask of it."""

import os
import resource

from rte.base.record import Record

_INFINIBAND = "/sys/class/infiniband"  # also RoCE, iWARP, EFA and Omni-Path
_SLINGSHOT = "/sys/class/cxi"
_CAP_IPC_LOCK = 1 << 14


class Choice(Record):
    """The transports that may join ranks which share no memory."""

    fabric: bool
    tcp: bool
    is_asked: bool = False  # the user has asked for a fabric


def choose(btl: str, pml: str, mtl: str) -> Choice:
    """The arguments are the values of those MCA parameters."""
    btl, pml, mtl = (value.strip().lower() for value in (btl, pml, mtl))
    names = {name.strip() for name in btl.lstrip("^").split(",")}
    included, excluded = (set[str](), names) if not btl or btl[0] == "^" else (names, set[str]())
    if "ofi" in included:
        return Choice(fabric=True, tcp="tcp" in included, is_asked=True)
    has_mtl = bool(mtl) and mtl[0] != "^" and pml != "ob1"
    if pml in ("ucx", "cm") or has_mtl or included & {"openib", "uct"}:  # Open MPI's ways to RDMA
        return Choice(fabric=True, tcp=True, is_asked=True)
    if included:
        return Choice(fabric=False, tcp="tcp" in included)
    fabric, tcp = "ofi" not in excluded, "tcp" not in excluded
    return Choice(fabric, tcp, is_asked=fabric and not tcp)


def active_devices() -> list[str]:
    """Those with a port whose link is up."""
    found = [
        device
        for device in _names_in(_INFINIBAND)
        if any(
            _read(f"{_INFINIBAND}/{device}/ports/{port}/state").endswith(": ACTIVE\n")
            for port in _names_in(f"{_INFINIBAND}/{device}/ports")
        )
    ]
    return found + _names_in(_SLINGSHOT)


def lockable_memory() -> int | None:
    """Raise ``ulimit -l`` as far as we may. Return it in bytes, or None if nothing limits us."""
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (limit, limit))
    capabilities = int(_read("/proc/self/status").partition("CapEff:")[2].split()[0], 16)
    return None if limit == resource.RLIM_INFINITY or capabilities & _CAP_IPC_LOCK else limit


def _names_in(directory: str) -> list[str]:
    try:
        return sorted(os.listdir(directory))
    except OSError:
        return []


def _read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:  # a device may leave at any time
        return ""
