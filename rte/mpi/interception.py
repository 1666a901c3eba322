"""Puts a tool round the program's MPI calls, as PMPI does in C.

A method is replaced only when a tool asks for it, so an unused one costs nothing. Tools stack. They
never see the calls that the runtime makes for itself.
"""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

from rte.mpi import process
from rte.mpi.engine.handle import replace_method

_RUNTIME = os.path.dirname(__file__) + os.sep


class Call:
    """`arguments` has every parameter by name, ``self`` too. A tool may change them."""

    def __init__(self, name: str, arguments: dict[str, Any], place: str, rest: "Tool") -> None:
        self.name, self.arguments, self.place, self._rest = name, arguments, place, rest

    def proceed(self) -> Any:
        """Go on to the next tool, or to the call itself."""
        return self._rest(self)

    def __str__(self) -> str:
        return f"rank {process.me.rank}'s {self.name} at {self.place}"


Tool = Callable[[Call], Any]

_stacks: dict[tuple[type, str], list[Tool]] = {}


def intercept(kind: type, name: str, tool: Tool) -> None:
    """Send a method's calls to the tool, which must return what `Call.proceed` does."""
    owner = next(base for base in kind.__mro__ if name in vars(base))
    if (owner, name) not in _stacks:
        method, stack = vars(owner)[name], _stacks.setdefault((owner, name), [])
        if isinstance(method, classmethod):
            replace_method(owner, name, classmethod(_wrap(method.__func__, stack)))
        else:
            replace_method(owner, name, _wrap(method, stack))
    _stacks[owner, name].append(tool)


def _wrap(function: Callable[..., Any], stack: list[Tool]) -> Callable[..., Any]:
    name, signature = function.__name__, inspect.signature(function)

    def descend(depth: int, call: Call) -> Any:
        if depth == len(stack):
            return function(*call.arguments.values())
        rest = functools.partial(descend, depth + 1)
        return stack[depth](Call(name, call.arguments, call.place, rest))

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1)
        if caller.f_code.co_filename.startswith(_RUNTIME):
            return function(*args, **kwargs)
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        place = f"{os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno}"
        return Call(name, bound.arguments, place, functools.partial(descend, 0)).proceed()

    wrapper.__code__ = wrapper.__code__.replace(co_name=name)  # which a deadlock's report shows
    return functools.update_wrapper(wrapper, function)
