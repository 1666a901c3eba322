"""What a host has of RDMA, and what the user's parameters ask of it."""

import os
import resource

from rte.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_INFINIBAND = "/sys/class/infiniband"  # also RoCE, iWARP, EFA and Omni-Path
_SLINGSHOT = "/sys/class/cxi"
_CAP_IPC_LOCK = 1 << 14
_ALL_USERS = ["0", "0", "4294967295"]


class Choice(Record):
    """The transports that may join ranks which share no memory."""

    fabric: bool
    tcp: bool
    is_asked: bool = False  # the user has asked for a fabric
    # Lists with commas. One that begins with ^ excludes, and an empty one admits all.
    providers: str = ""
    cards: str = ""  # of verbs


def choose(parameter: "Callable[[str], str]") -> Choice:
    """`parameter` gives the value of an MCA parameter."""
    transports = _transports(*(parameter(name).strip().lower() for name in ("btl", "pml", "mtl")))
    return transports.replace(
        providers=_list_of(
            parameter, "mtl_ofi_provider", "btl_ofi_provider", "opal_common_ofi_provider"
        ),
        cards=_list_of(parameter, "btl_openib_if"),
    )


def _list_of(parameter: "Callable[[str], str]", *stems: str) -> str:
    for ending, mark in (("include", ""), ("exclude", "^")):
        for stem in stems:
            if names := parameter(f"{stem}_{ending}").strip():
                return mark + names
    return ""


def _transports(btl: str, pml: str, mtl: str) -> Choice:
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
    return None if limit == resource.RLIM_INFINITY or _may_exceed_limit() else limit


def _may_exceed_limit() -> bool:
    """The root of a user namespace, as in a rootless container, only seems to have the right."""
    capabilities = int(_read("/proc/self/status").partition("CapEff:")[2].split()[0], 16)
    is_contained = _read("/proc/self/uid_map").split() not in ([], _ALL_USERS)
    return bool(capabilities & _CAP_IPC_LOCK) and not is_contained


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
