from typing import Any

from rte.mpi.binding.core.handle import Handle
from rte.mpi.binding.core.process import Process

class BaseCommState:
    endpoints: tuple[Process, ...]
    context: int
    rank: int
    size: int
    remote_size: int
    is_inter: bool
    alive: bool
    def __init__(
        self,
        context: int,
        rank: int,
        local: tuple[Process, ...],
        remote: tuple[Process, ...] | None = None,
    ) -> None: ...
    def share_plans(self, placement: int) -> None: ...
    def next_tag(self, kind: int) -> int: ...

def state_of(comm: Handle) -> Any: ...
def require_running() -> None: ...
def allow_calls() -> None: ...
def refuse_calls(reason: str) -> None: ...
