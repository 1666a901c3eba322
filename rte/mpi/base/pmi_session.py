"""This rank's PMI connection to whatever started it."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress

from rte.protocol.pmi_client import Client

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

registry: Client | None = None  # None in a world of one that nothing launched
recovers = False  # the job outlives a failure

_TIME_TO_BE_KILLED = 5


def abort(status: int, reason: str = "") -> NoReturn:
    """End the job. Without a reason, the cause is the user's own call of Abort."""
    sys.audit("rte.abort")  # --pdb stops here if an exception is being handled
    if reason and not (registry and registry.ours):
        print(f"rte: {reason}", file=sys.stderr)
    _flush()
    try:
        if registry:
            registry.abort(status, reason)
            time.sleep(_TIME_TO_BE_KILLED)  # exiting now could pass for the cause
    finally:
        os._exit(status & 0xFF)


def leave(status: int) -> NoReturn:
    """End this process alone, as a failure."""
    _flush()
    os._exit(status & 0xFF or 1)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()
