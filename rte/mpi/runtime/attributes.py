"""Attributes: values that a library keeps on a communicator, datatype or window."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from itertools import count
from operator import index

from rte.base.record import Record
from rte.mpi.base.constants import ERR_ARG, ERR_KEYVAL, ERR_OTHER, KEYVAL_INVALID
from rte.mpi.base.errors import Error, error
from rte.mpi.binding.core.handle import Handle
from rte.mpi.runtime import c_library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


_Callback = Callable[["Any", int, "Any"], "Any"]


class _Key(Record):
    kind: str
    copy: _Callback | bool | None = None
    delete: _Callback | None = None
    only_integers: bool = False
    compute: Callable[[Any], Any] | None = None  # a predefined attribute's value, from the state


_keys: dict[int, _Key] = {}
_keyvals = count(100)  # above the predefined ones


class Attributed:
    """A base for the state of a `HasAttributes`. It needs no ``__init__``."""

    @cached_property
    def attributes(self) -> dict[int, tuple[_Key, Any]]:
        """By keyval. Each keeps its key, whose callbacks outlive Free_keyval."""
        made: dict[int, tuple[_Key, Any]] = vars(self).setdefault("attributes", {})
        return made  # the same one, if two threads come here at once


class HasAttributes(Handle):
    """The methods of a handle whose state is `Attributed`."""

    @classmethod
    def Create_keyval(
        cls,
        copy_fn: _Callback | bool | None = None,
        delete_fn: _Callback | None = None,
        nopython: bool = False,
    ) -> int:
        """Return a new attribute key. Both functions take ``(object, keyval, value)``.

        On Dup, `copy_fn` returns the copy's value, or NotImplemented for none; True shares the
        value. With `nopython`, values are integers.
        """
        for function in (copy_fn, delete_fn):
            if not (callable(function) or function in (None, False) or function is copy_fn is True):
                raise error(ERR_ARG, f"{function!r} is not callable", TypeError)
        keyval = next(_keyvals)
        _keys[keyval] = _Key(cls._kind, copy_fn, delete_fn, nopython)
        return keyval

    @classmethod
    def Free_keyval(cls, keyval: int) -> int:
        """Give up an attribute key, and return KEYVAL_INVALID."""
        _look_up(cls._kind, keyval, to_change=True)
        del _keys[keyval]
        return KEYVAL_INVALID

    def Get_attr(self, keyval: int) -> Any:
        """Return an attribute's value, or None."""
        state = self._live()
        if c_library.attached and c_library.attached.owns_keyval(keyval):
            return c_library.attached.get_attribute(self, keyval)
        key = _look_up(self._kind, keyval)
        if key.compute:
            return key.compute(state)
        return state.attributes.get(keyval, (None, None))[1]

    def Set_attr(self, keyval: int, attrval: Any) -> None:
        """Set an attribute, deleting any earlier value."""
        state, key = self._live(), _look_up(self._kind, keyval, to_change=True)
        value = index(attrval) if key.only_integers else attrval
        _delete(self, keyval)
        state.attributes[keyval] = key, value

    def Delete_attr(self, keyval: int) -> None:
        """Delete an attribute."""
        self._live()
        _look_up(self._kind, keyval, to_change=True)
        _delete(self, keyval)


def predefine_attribute(keyval: int, kind: str, compute: Callable[[Any], Any]) -> None:
    """Make a read-only attribute, whose value is ``compute(state)``."""
    _keys[keyval] = _Key(kind, compute=compute)


def copy_attributes(original: HasAttributes, duplicate: HasAttributes) -> None:
    """For Dup to call."""
    for keyval, (key, value) in list(vars(original._state).get("attributes", {}).items()):
        if callable(key.copy):
            value = _call_back(key.copy, original, keyval, value)
        if key.copy and value is not NotImplemented:
            duplicate._state.attributes[keyval] = key, value
    if c_library.attached:
        c_library.attached.copy_attributes(original, duplicate)


def delete_attributes(handle: HasAttributes) -> None:
    """For Free to call while the handle still works. The latest goes first."""
    attributes = handle._state.__dict__.get("attributes")  # most have none, and need not get one
    while attributes:
        _delete(handle, next(reversed(attributes)))
    if c_library.attached:
        c_library.attached.release(handle)


def _look_up(kind: str, keyval: int, *, to_change: bool = False) -> _Key:
    key = _keys.get(keyval)
    if key is None or key.kind != kind:
        raise error(ERR_KEYVAL, f"{keyval} is not a key from {kind.title()}.Create_keyval")
    if to_change and key.compute:
        raise error(ERR_KEYVAL, f"{keyval} is predefined, and can only be read")
    return key


def _delete(handle: HasAttributes, keyval: int) -> None:
    key, value = handle._state.attributes.pop(keyval, (None, None))
    if key and key.delete:
        _call_back(key.delete, handle, keyval, value)


def _call_back(function: _Callback, handle: HasAttributes, keyval: int, value: Any) -> Any:
    """As in mpi4py, the function's own exception is printed, and the call fails with ours."""
    try:
        return function(handle._of(handle._state), keyval, value)
    except Exception as failure:
        import traceback

        traceback.print_exc()
        code = int(failure) if isinstance(failure, Error) else ERR_OTHER
        raise error(code, f"a callback of attribute {keyval} raised {failure!r}") from None
