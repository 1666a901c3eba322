from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from rte.mpi.commstate import CommState

_T = TypeVar("_T")

class Site:
    name: str
    kind: str

class Call:
    site: Site
    channel: CommState | None
    completed: Call | None
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    name: str
    peer: int | None
    sent: int
    received: int
    failed: bool
    time: float

class Message:
    channel: CommState
    peer: int
    world_peer: int | None
    size: int
    is_internal: bool

class Observer: ...

class Relay(Observer):
    def __init__(self, tool: object, in_depth: bool = False) -> None: ...

def unseen(function: Callable[[], _T]) -> _T: ...
def watch(stack: Iterable[Observer]) -> None: ...
