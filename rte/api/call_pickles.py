"""How a function, its arguments and its exception travel between the caller and the ranks."""

from __future__ import annotations

import io
import pickle
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FunctionType
from typing import Any

import cloudpickle

from rte.api import sources

_by_value_lock = threading.Lock()


class RankTraceback(Exception):
    """The traceback of an exception, as its rank printed it."""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.by_value: list[FunctionType | type] = []

    def reducer_override(self, value: object) -> object:
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented and isinstance(value, FunctionType | type):
            self.by_value.append(value)
        return reduced


@contextmanager
def sending_module_of(function: Callable[..., object]) -> Iterator[None]:
    """Ranks may be unable to import the function's module, so it is sent unless installed."""
    inner = getattr(function, "func", function)  # of a partial
    module = sys.modules.get(name := getattr(inner, "__module__", ""))
    file = getattr(module, "__file__", None) or ""
    with _by_value_lock:
        lend = file.endswith(".py") and not sources.is_installed(file)
        lend = lend and name not in cloudpickle.list_registry_pickle_by_value()
        if lend:
            cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            if lend:
                cloudpickle.unregister_pickle_by_value(module)


def dumps(value: object, as_is: bool, passes_all: bool = False, only_code: bool = False) -> bytes:
    """Unless `as_is`, copies of the caller's rank are looked for; with `only_code`, only if code
    is among what is sent. `passes_all` is for `stale.corrections`.
    """
    pickler = _Pickler(pickled := io.BytesIO())
    pickler.dump(value)
    corrections = []
    if not as_is and (pickler.by_value or not only_code) and (mpi := sources.loaded_mpi()):
        from rte.api import stale

        corrections = stale.corrections(mpi, pickler.by_value, passes_all)
    pickler.dump(corrections)  # by the same pickler, so that they refer to the same functions
    return pickled.getvalue()


def loads(pickled: bytes) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(pickled))
    value = unpickler.load()
    for correction in unpickler.load():
        correction.apply()
    return value


def dump_exception(error: Exception) -> tuple[bytes, str]:
    """Return its pickle, if it can have one, and its traceback below the frame that caught it."""
    assert error.__traceback__
    lines = traceback.format_exception(type(error), error, error.__traceback__.tb_next)
    pickled = b""
    with suppress(Exception):
        pickled = cloudpickle.dumps(error)
    return pickled, "".join(lines).rstrip()


def load_exception(pickled: bytes, text: str, rank: int) -> BaseException | None:
    """Return None if it cannot be rebuilt here."""
    with suppress(Exception):
        error: BaseException = pickle.loads(pickled)
        error.__cause__ = RankTraceback(f"on rank {rank}:\n{text}")
        return error
    return None
