"""Heeds ``mpi4py.rc``, and the MPI4PY_RC_* variables that override it."""

import os

from rte.mpi import environment

_LEVELS = ("single", "funneled", "serialized", "multiple")


def start_as_configured(rc: object) -> None:
    def option(name: str, default: object) -> str:
        configured = str(getattr(rc, name, default))
        return os.environ.get(f"MPI4PY_RC_{name.upper()}", configured).lower()

    def is_on(name: str) -> bool:
        return option(name, True) not in {"false", "no", "off", "0"}

    if is_on("initialize") and not environment.Is_initialized():
        level = option("thread_level", "multiple") if is_on("threads") else "single"
        known = level in _LEVELS
        environment.Init_thread(_LEVELS.index(level) if known else environment.THREAD_MULTIPLE)
