"""Puts hooks on the program's MPI calls, as PMPI does in C.

A method is replaced only when something asks for it, so an unused hook costs nothing. rte.tools
watches calls through it; an interceptor, such as mpi_check's, may also change them. Neither sees
the calls that the runtime makes for itself.
"""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from rte.mpi.binding.core import process
from rte.mpi.binding.core.handle import replace_method
from rte.mpi.hooks import c_sites
from rte.mpi.hooks.hook import Hook


def hook(kind: type, name: str) -> Hook:
    """Return a method's hook, after putting it in place if it is not."""
    owner = next(base for base in kind.__mro__ if name in vars(base))
    method = vars(owner)[name]
    is_on_class = isinstance(method, classmethod)
    function = method.__func__ if is_on_class else method
    if isinstance(function, Hook):
        return function
    made = Hook(function)
    replace_method(owner, name, classmethod(made) if is_on_class else made)
    return made


class Call:
    """`arguments` has every parameter by name, ``self`` too. An interceptor may change them."""

    def __init__(
        self, name: str, arguments: dict[str, Any], place: str, rest: "Interceptor"
    ) -> None:
        self.name, self.arguments, self.place, self._rest = name, arguments, place, rest

    def proceed(self) -> Any:
        """Go on to the next interceptor, or to the call itself."""
        return self._rest(self)

    def __str__(self) -> str:
        return f"rank {process.me.rank}'s {self.name} at {self.place}"


Interceptor = Callable[[Call], Any]

_stacks: dict[Hook, list[Interceptor]] = {}


def intercept(kind: type, name: str, interceptor: Interceptor) -> None:
    """Send a method's calls to the interceptor, which must return what `Call.proceed` does."""
    hooked = hook(kind, name)
    if hooked not in _stacks:
        hooked.interceptor = _wrap(hooked.function, _stacks.setdefault(hooked, []))
    _stacks[hooked].append(interceptor)


def _place_of(frame: FrameType) -> str:
    file, line, function = frame.f_code.co_filename, frame.f_lineno, ""
    if file.startswith(c_sites.C_LIBRARY_FILES):
        file, line, function = c_sites.current(frame)
    return f"{os.path.basename(file)}:{line or function or '?'}"


def _wrap(function: Callable[..., Any], stack: list[Interceptor]) -> Callable[..., Any]:
    name, signature = function.__name__, inspect.signature(function)

    def descend(depth: int, call: Call) -> Any:
        if depth == len(stack):
            return function(*call.arguments.values())
        rest = functools.partial(descend, depth + 1)
        return stack[depth](Call(name, call.arguments, call.place, rest))

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1)
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return Call(
            name, bound.arguments, _place_of(caller), functools.partial(descend, 0)
        ).proceed()

    wrapper.__code__ = wrapper.__code__.replace(co_name=name)  # which a deadlock's report shows
    return functools.update_wrapper(wrapper, function)
