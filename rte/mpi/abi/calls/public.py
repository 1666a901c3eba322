"""``rte.MPI``, without the Init that importing it makes."""

from __future__ import annotations

import sys

from rte.mpi import api

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _PublicNames:
    def __getattr__(self, name: str) -> Any:
        """A function is looked up each time, since a tool may have replaced it."""
        value = getattr(sys.modules.get("rte.MPI"), name, None) or getattr(api, name)
        if isinstance(value, type) or not callable(value):
            setattr(self, name, value)
        return value


MPI: Any = _PublicNames()
