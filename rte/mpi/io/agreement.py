"""What the ranks tell each other in a collective call on a file."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from rte.mpi.base.constants import ERR_NOT_SAME
from rte.mpi.base.errors import Error, error
from rte.mpi.coll import objects
from rte.mpi.context.state import CommState
from rte.mpi.io.reporting import explain

_T = TypeVar("_T")
_DONE, _FAILED = b".", b"!"


class Agreement:
    """One call. All its messages have its `kind`, so a rank in another call takes none of them."""

    def __init__(self, group: CommState, kind: int, path: str) -> None:
        self.group, self.kind, self._path = group, kind, path
        self._has_met = False

    def meet(self) -> None:
        """Return once every rank is in this call."""
        if not self._has_met:
            self._has_met = True
            objects.concatenate(self.group, b"", self.kind)

    def allgather(self, value: _T) -> list[_T]:
        self._has_met = True
        return objects.allgather_in_group(self.group, value, self.kind)

    def together(self, action: Callable[..., _T], *arguments: object, advice: str = "") -> _T:
        """Run it on every rank. If it fails on any, all raise the first one's error."""
        result: Any = None
        report = None
        try:
            result = action(*arguments)
        except (OSError, Error) as raised:
            failure = explain(raised, self._path)
            place = f" (rank {self.group.rank}, on {os.uname().nodename})" * (self.group.size > 1)
            report = int(failure), failure._detail + place + advice
        if _FAILED in objects.concatenate(self.group, _FAILED if report else _DONE, self.kind):
            raise error(*next(filter(None, self.allgather(report))))
        return result  # type: ignore[no-any-return]

    def at_first_rank(self, action: Callable[[], object]) -> None:
        self.together(action if self.group.rank == 0 else lambda: None)

    def same(self, value: object, what: str) -> None:
        """Wait for all ranks, and raise unless they have the same value."""
        require_same(self.allgather(value), what)


def require_same(values: Sequence[object], what: str) -> None:
    for rank, other in enumerate(values):
        if other != values[0]:
            detail = f"the {what} is {values[0]} on rank 0, and {other} on rank {rank}"
            raise error(ERR_NOT_SAME, detail)
