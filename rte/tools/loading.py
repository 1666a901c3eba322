"""Starts the tools that the MCA parameters ask for, at the end of Init, and ends them."""

import os
import sys
from functools import partial
from importlib import import_module
from typing import Any

from rte import tools
from rte.mpi.base import parameters, pmi_session
from rte.mpi.binding.core import clock
from rte.mpi.comm.communicator import COMM_WORLD
from rte.mpi.hooks import events, hook
from rte.mpi.runtime import lifecycle
from rte.protocol import pmi_wire
from rte.tools import catalogue


def start(init_began: int) -> None:
    if pmi_wire.ADDRESS_VARIABLE in os.environ and not pmi_session.registry:
        return  # a rank's child, which would overwrite its parent's files
    init_began = 0 if clock.is_simulated() else init_began
    catalogue.hook_everything()
    names = filter(None, map(str.strip, parameters.parameter("mpi_tools").split(",")))
    stack: list[Any] = [_users_tool(name) for name in names]
    observers: list[events.Observer] = [events.Relay(tool) for tool in stack]
    if parameters.flag("mpi_log_calls", False):
        from rte.tools.smpe import CallLog

        observers.append(events.Relay(CallLog()))
    if parameters.flag("pml_monitoring_enable", False):
        from rte.tools.monitoring import Monitor

        stack.append(Monitor())
        observers.append(events.Relay(stack[-1], in_depth=True))
    directory = parameters.parameter("mpi_trace")
    has_mpirun = pmi_session.registry and pmi_session.registry.ours  # which alone makes a profile
    if directory or (has_mpirun and parameters.flag("mpi_profile", False)):
        from rte.tools import recording

        observers += recording.start(directory, init_began)

    events.watch(observers)
    vars(tools)["_hooks"] = hook
    os.register_at_fork(after_in_child=lambda: events.watch(()))
    lifecycle.finalizers.append(partial(_finish, stack))
    hook.close(hook.open_implied("Init", COMM_WORLD._state, init_began))


def _finish(stack: list[tools.Tool]) -> None:
    implied = None if hook.is_in_finalize() else hook.open_implied("Finalize", COMM_WORLD._state)
    for tool in reversed(stack):
        try:
            events.unseen(tool.finalize)
        except BaseException as failure:  # the program may be over, with nobody left to catch it
            sys.__excepthook__(type(failure), failure, failure.__traceback__)
            pmi_session.abort(1, f"the tool {type(tool).__name__} failed in finalize: {failure!r}")
    if implied:
        hook.close(implied)
        events.watch(())


def _users_tool(name: str) -> tools.Tool:
    module_name, _, class_name = name.partition(":")
    if not (class_name.isidentifier() and all(map(str.isidentifier, module_name.split(".")))):
        pmi_session.abort(1, f"--tool takes module:Class, not {name!r}")
    if "mpi4py.MPI" in sys.modules:  # still a placeholder, if its import is what called Init
        sys.modules["mpi4py.MPI"] = sys.modules["rte.MPI"]
    sys.path.append(here := os.getcwd())
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as missing:
        if not f"{module_name}.".startswith(f"{missing.name}."):
            raise
        pmi_session.abort(
            1,
            f"--tool {name}: there is no module {missing.name!r} beside the program, in the "
            "working directory or on PYTHONPATH",
        )
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(here)]
    kind = getattr(module, class_name, None)
    if not (isinstance(kind, type) and issubclass(kind, tools.Tool)):
        pmi_session.abort(
            1, f"--tool {name}: {module_name} has no subclass of rte.tools.Tool named {class_name}"
        )
    return kind()
