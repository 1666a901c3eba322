"""Info objects: hints, as pairs of strings."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rte.mpi.base.constants import (
    ERR_ARG,
    ERR_INFO,
    ERR_INFO_KEY,
    ERR_INFO_NOKEY,
    ERR_INFO_VALUE,
    MAX_INFO_KEY,
)
from rte.mpi.base.errors import error
from rte.mpi.binding.core import process
from rte.mpi.binding.core.handle import Handle, predefine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Final, Self, TypeAlias


_Items: TypeAlias = "Info | Mapping[str, str] | Iterable[tuple[str, str]]"


class _Pairs(dict[str, str]):
    """A handle's state must allow weak references, and a plain dict does not."""


_LONGEST_VALUE = 65536  # beyond MAX_INFO_VAL, since Spawn takes lists of hosts and of variables


class Info(Handle):
    """Hints for a call. It also works as a dict, which is empty if the handle is null."""

    _kind = "INFO"

    @classmethod
    def Create(cls, items: _Items | None = None) -> Self:
        """Return a new one, with these items."""
        info = cls._of(_Pairs())
        info.update(() if items is None else items)
        return info

    @classmethod
    def Create_env(cls, args: Sequence[str] | None = None) -> Self:
        """Return a new one like INFO_ENV, for this command line (by default the process's own)."""
        command, *argv = ([args] if isinstance(args, str) else args) or sys.orig_argv or [""]
        system = os.uname()
        pairs = _Pairs(command=command, host=system.nodename, arch=system.machine)
        if argv:
            pairs["argv"] = " ".join(argv)
        if process.hosts:
            pairs["maxprocs"] = str(len(process.hosts))
        return cls._of(pairs)

    def Free(self) -> None:
        """Give it up."""
        self._live()
        if name := self._constant_name():
            raise error(ERR_INFO, f"{name} cannot be freed")
        self._destroy()

    def Dup(self) -> Self:
        """Return a copy."""
        return self._of(_Pairs(self._live()))

    def Get(self, key: str) -> str | None:
        """Return the key's value, or None."""
        pairs: _Pairs = self._live()
        return pairs.get(_key(key))

    def Set(self, key: str, value: str) -> None:
        """Add a key, or change its value."""
        self._live()[_key(key)] = _text(value, ERR_INFO_VALUE, _LONGEST_VALUE)

    def Delete(self, key: str) -> None:
        """Remove a key."""
        if self._live().pop(_key(key), None) is None:
            raise error(ERR_INFO_NOKEY, repr(key))

    def Get_nkeys(self) -> int:
        """Return the number of keys."""
        return len(self._live())

    def Get_nthkey(self, n: int) -> str:
        """Return a key by its position."""
        if not 0 <= n < self.Get_nkeys():
            raise error(ERR_ARG, f"there is no key number {n} among {len(self)}")
        return self.keys()[n]

    def _pairs(self) -> dict[str, str]:
        return {} if self._state is None else self._state

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self._constant_name():
            return super().__reduce__()
        return type(self).Create, (self.items(),)

    def __len__(self) -> int:
        return len(self._pairs())

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __contains__(self, key: str) -> bool:
        return key in self._pairs()

    def __getitem__(self, key: str) -> str:
        return self._pairs()[key]

    def __setitem__(self, key: str, value: str) -> None:
        if not self:
            raise KeyError(key)
        self.Set(key, value)

    def __delitem__(self, key: str) -> None:
        del self._pairs()[key]

    def get(self, key: str, default: str | None = None) -> str | None:
        """Return the key's value, or the default."""
        return self._pairs().get(key, default)

    def keys(self) -> list[str]:
        """Return the keys, in the order in which they were added."""
        return list(self._pairs())

    def values(self) -> list[str]:
        """Return the values."""
        return list(self._pairs().values())

    def items(self) -> list[tuple[str, str]]:
        """Return the pairs of key and value."""
        return list(self._pairs().items())

    def update(self, items: _Items = (), **kwds: str) -> None:
        """Set several keys."""
        if not self:
            raise KeyError("INFO_NULL takes no keys")
        for key, value in dict(items, **kwds).items():
            self.Set(key, value)

    def pop(self, key: str, *default: str) -> str:
        """Remove a key and return its value, or the default."""
        return self._pairs().pop(key, *default)

    def popitem(self) -> tuple[str, str]:
        """Remove the last pair and return it."""
        return self._pairs().popitem()

    def copy(self) -> Self:
        """Return a copy, which is null if this is."""
        return self.Dup() if self else type(self)()

    def clear(self) -> None:
        """Remove all keys."""
        self._pairs().clear()


def hints_in(info: Info | None) -> dict[str, str]:
    """A copy of what a call's `info` argument holds."""
    if info is not None and not isinstance(info, Info):
        raise error(ERR_INFO, f"{info!r} is not an Info; use MPI.Info.Create", TypeError)
    return dict(info.items()) if info else {}


def _key(key: str) -> str:
    if not (text := _text(key, ERR_INFO_KEY, MAX_INFO_KEY)):
        raise error(ERR_INFO_KEY, "it is empty")
    return text


def _text(given: str | bytes, code: int, limit: int) -> str:
    if not isinstance(given, str | bytes):
        raise error(code, f"{given!r} is not a string", TypeError)
    if len(given) > limit:
        raise error(code, f"it has {len(given)} characters, and the limit is {limit}")
    return os.fsdecode(given)


INFO_NULL: Final = predefine("INFO_NULL", Info())
INFO_ENV: Final = predefine("INFO_ENV", Info.Create())  # Init fills it in
