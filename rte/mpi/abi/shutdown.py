"""Keeps the runtime working while Python shuts down, and then leaves C what it needs to go on.

Libraries call MPI from their objects' destructors: an open h5py file is written as the program's
module goes. Python empties the modules that are left in the reverse order of ``sys.modules``. So
the runtime's and the standard library's are put first, and behind them one that tells us when
their turn has come. Imports, which Python has switched off by then, are switched on for each call.
"""

import gc
import sys
from types import ModuleType

from rte.mpi.abi import library
from rte.mpi.binding.core import process, rank_map
from rte.mpi.coll.plan_cache import pin_plans
from rte.mpi.comm.communicator import COMM_SELF, COMM_WORLD, Comm
from rte.mpi.datatype.op import Op
from rte.mpi.environment import init, wireup

_last_module = ModuleType(f"{__name__}.last")
_modules: dict[str, ModuleType] = {}  # the runtime's and the standard library's
_import_settings: dict[str, object] = {}
_listed: list[set[str]] = []  # the names in sys.modules before each call that is under way


class _LastMoment:
    def __init__(self) -> None:
        self._has_failed = hasattr(sys, "last_value")

    def __del__(self) -> None:
        try:
            gc.collect()
            # Only Python can close a file. HDF5 closes its own when COMM_SELF loses its attributes.
            if init.is_running() and library.numbers_of("FILE") and not self._has_failed:
                library.delete_attributes(COMM_SELF.toint())
        finally:
            library.end_python()


def prepare() -> None:
    """At exit, while modules can still be imported."""
    if init.is_running():
        _prepare_communication()
    for name in ("meta_path", "path", "path_hooks", "path_importer_cache"):
        _import_settings[name] = getattr(sys, name)
    _remember_modules()
    vars(_last_module)["moment"] = _LastMoment()
    sys.modules[_last_module.__name__] = _last_module
    for name in list(sys.modules)[:-1]:
        if name not in _modules:
            sys.modules[name] = sys.modules.pop(name)


def _remember_modules() -> None:
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        if module is not None and (package == "rte" or package in sys.stdlib_module_names):
            _modules[name] = module


def allow_imports() -> None:
    """Much of the runtime loads on first use. Follow this with `withdraw_imports`."""
    _listed.append(set(sys.modules))
    vars(sys).update(_import_settings)
    sys.modules.update(_modules)


def withdraw_imports() -> None:
    """Python may be going through ``sys.modules``, and would empty first what we have added."""
    _remember_modules()
    listed = _listed.pop()
    for name in () if _listed else _modules.keys() - listed:
        sys.modules.pop(name, None)


def _prepare_communication() -> None:
    comms = COMM_WORLD, COMM_SELF, *map(Comm.fromint, library.numbers_of("COMM"))
    states = [comm._state for comm in comms]
    for number in library.numbers_of("WIN"):
        window = sys.modules["rte.mpi.rma.win"].Win.fromint(number)
        states.append(window._state.comm_state)
        library.keep_window(window.toint(), states[-1])
    for op in map(Op.fromint, library.numbers_of("OP")):
        if op._state.commutes and hasattr(op._state.function, "as_c_calls_it"):
            library.keep_operation(op.toint(), *op._state.function.as_c_calls_it())
    for state in {state.place: state for state in states if state.alive}.values():
        pin_plans(state)
    for peer in rank_map.world():  # asking the launcher for an address takes Python
        if peer.host != process.me.host and not peer.address:
            wireup._introduce(peer)
