"""Finds every MPI function, puts a hook on it, and tells the hook what its arguments mean.

All of that follows from names, so a function that the runtime gains is seen with no change here.
"""

import sys
from collections.abc import Callable, Iterator
from inspect import getmembers
from typing import Any

from rte.mpi import api
from rte.mpi.binding.core.handle import Handle
from rte.mpi.hooks import interception
from rte.mpi.hooks.hook import Hook, Parameter

# The first that a function has gives its call's peer, and its tag.
_PEERS = "dest", "source", "root", "target_rank"
_TAGS = "sendtag", "tag"

_COLLECTIVES = "barrier", "bcast", "gather", "scatter", "alltoall", "reduce", "scan"
_TRANSFERS = "send", "recv", "probe"
_COMPLETIONS = "wait", "test", "get_status"
_OF_PERSISTENT = "Start", "Startall", "Pready", "Pready_range", "Pready_list", "Parrived"
_UNSEEN = "Init", "Init_thread"  # over before there are tools


def hook_everything() -> None:
    for family, owner, name in _methods():
        _explain(interception.hook(owner, name), family, name)
    module = vars(sys.modules.get("rte.MPI", api))  # a C program has imported none
    for name, function in getmembers(api):
        if name[0].isupper() and hasattr(function, "__code__") and name not in _UNSEEN:
            module[name] = Hook(function)
            _explain(module[name], "", name)


def _methods() -> Iterator[tuple[str, type, str]]:
    """A method that several families share, such as Set_attr, has no family."""
    families: dict[tuple[type, str], set[str]] = {}
    for _, kind in getmembers(api):
        if isinstance(kind, type) and issubclass(kind, Handle | api.Status):
            family = getattr(kind, "_kind", kind.__name__).capitalize()
            for owner in kind.__mro__:
                for name, member in vars(owner).items():
                    if _is_mpi(family, name, getattr(member, "__func__", member)):
                        families.setdefault((owner, name), set()).add(family)
    for (owner, name), (family, *others) in families.items():
        yield "" if others else family, owner, name


def _is_mpi(family: str, name: str, member: object) -> bool:
    """Lower case is for objects, and for mpi4py's conveniences, which only call the rest."""
    if name[0] == "_" or not (hasattr(member, "__code__") or isinstance(member, Hook)):
        return False
    return name[0].isupper() or _kind_of(family, name) in ("p2p", "completion", "collective")


def _kind_of(family: str, name: str) -> str:
    """See rte.report.trace.model.Kind."""
    lower = name.lower()
    if family in ("Comm", "Message") and any(word in lower for word in _TRANSFERS):
        return "p2p"
    if family == "Comm":
        return "collective" if any(word in lower for word in _COLLECTIVES) else "communicator"
    if family == "Request" and lower.startswith(_COMPLETIONS):
        return "completion"
    if family == "Request" and (name in _OF_PERSISTENT or lower == "cancel"):
        return "p2p"
    if name == "Finalize" and not family:
        return "environment"
    return {"Win": "window", "File": "file"}.get(family, "local")


def _parameters(function: Callable[..., Any]) -> dict[str, Parameter]:
    """`inspect.signature` would take twenty times as long, on every rank."""
    code, defaults = function.__code__, function.__defaults__ or ()
    names = code.co_varnames[: code.co_argcount]
    padded = (None,) * (len(names) - len(defaults)) + defaults
    return {name: Parameter(at, name, padded[at]) for at, name in enumerate(names)}


def _explain(hook: Hook, family: str, name: str) -> None:
    """rte/mpi/hooks/events.pxd says what the traits mean."""
    given, kind = _parameters(hook.function), _kind_of(family, name)
    on_request = family == "Request" and "self" in given
    if family == "Request" and name == "Start" and not on_request:
        family, kind = "Grequest", "local"

    def first(*names: str) -> Parameter | None:
        return next((given[each] for each in names if each in given), None)

    role = "on request" if on_request else ""
    if kind == "p2p":
        role = {"Start": "start", "Startall": "start all"}.get(name, role)
    elif not family:
        role = {"Pcontrol": "pcontrol", "Finalize": "finalize"}.get(name, role)
    traits = {
        "carries": kind == "p2p",
        "finds": kind in ("p2p", "completion") and not first("dest", "requests"),
        "on buffers": role.startswith("start") or (kind == "collective" and not name.islower()),
        "on objects": kind == "collective" and name.islower(),
        "names": name == "Set_name",
    }
    outgoing = incoming = None
    if kind == "window":
        fetches = name in ("Get", "Rget")
        outgoing = None if fetches else first("origin")
        incoming = first("origin" if fetches else "result")
    elif kind == "file" and not name.endswith("_end"):
        outgoing = first("buf") if "write" in name.lower() else None
        incoming = first("buf") if "read" in name.lower() else None
    is_bare = family in ("", "Comm") or (family == "Request" and kind != "local")
    hook.show_as(
        name if is_bare else f"{family}.{name}",
        kind,
        role,
        [trait for trait, holds in traits.items() if holds],
        subject=first("comm", "self"),
        peer=first(*_PEERS, *["rank"] * (kind == "window")),
        tag=first("level") if role == "pcontrol" else first(*_TAGS),
        requests=first("requests"),
        outgoing=outgoing,
        incoming=incoming,
    )
