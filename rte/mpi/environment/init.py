"""Starting and ending MPI."""

from __future__ import annotations

import _thread
import atexit
import os
import sys

from rte.mpi.base import parameters, pmi_session
from rte.mpi.base.constants import (
    ERR_ARG,
    ERR_OTHER,
    THREAD_MULTIPLE,
    THREAD_SINGLE,
)
from rte.mpi.base.errors import error
from rte.mpi.binding.core import clock, comm_state, finalize, process, rank_map
from rte.mpi.binding.requests import p2p_methods
from rte.mpi.comm.communicator import COMM_SELF, COMM_WORLD
from rte.mpi.dynamic import parents
from rte.mpi.environment import second_mpi, wireup, workers
from rte.mpi.runtime import c_library, diagnosis, lifecycle
from rte.mpi.runtime.attributes import delete_attributes
from rte.mpi.runtime.info import INFO_ENV, Info

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


_WORLD_CONTEXT, _SELF_CONTEXT = 0, 1
_LEVEL_NAMES = "SINGLE", "FUNNELED", "SERIALIZED", "MULTIPLE"

sessions: set[object] = set()  # those that are open
abort_status = 0  # if set, an exit aborts the job
_thread_level: int | None = None
_main_thread = _own_pid = 0
_finalized = _is_worker = False


def Init() -> None:
    """Start MPI. Importing MPI does this, unless ``mpi4py.rc.initialize`` is false."""
    Init_thread(THREAD_SINGLE)


def Init_thread(required: int = THREAD_MULTIPLE) -> int:
    """Start MPI and return the thread level, which is the one asked for."""
    global _thread_level, _main_thread
    if Is_initialized():
        raise error(ERR_OTHER, "MPI is already initialized; importing MPI does that")
    if not THREAD_SINGLE <= required <= THREAD_MULTIPLE:
        raise error(ERR_ARG, f"{required} is not a thread level")
    start_runtime()
    _thread_level, _main_thread = required, _thread.get_ident()
    INFO_ENV["thread_level"] = f"MPI_THREAD_{_LEVEL_NAMES[required]}"
    _note_phase()
    return required


def start_runtime() -> None:
    """Join the job, for Init or for a session, whichever comes first."""
    global _own_pid
    if not _own_pid:
        if adopt_rank_if_worker():
            return
        began = clock.nanoseconds()
        if parameters.flag("mpi_check", False):
            from rte.mpi.checks import switch

            switch.install()
        if not finalize.LEARNS_EXIT_STATUS:
            _predict_exit_status()
        wireup.join_job()
        _join_simulation()
        second_mpi.forbid()
        lifecycle.finalizers.append(second_mpi.check_none_started)
        _own_pid = os.getpid()
        _open_predefined()
        comm_state.allow_calls()
        os.register_at_fork(after_in_child=_stay_out_of_the_job)
        _connect_to_parents()
        if parameters.wants_tools():
            _load_plugin("rte.tools.loading").start(began)
        if lifecycle.simulation:
            lifecycle.simulation.start_clock()
        if pmi_session.registry and pmi_session.recovers:
            pmi_session.registry.request("rte_ready")
        _note_phase()
    comm_state.require_running()


def is_running() -> bool:
    """Tell whether this process is in the job, by Init or a session, and has not left it."""
    return _own_pid == os.getpid() and not (_finalized and lifecycle.is_ending)


def _note_phase() -> None:
    if c_library.attached:
        c_library.attached.note_phase()


def _predict_exit_status() -> None:
    """musl does not tell exit handlers the status, and a rank that fails must not wait in one."""
    from rte.base import exit_status

    exit_status.watch()
    atexit.register(lambda: finalize.expect_exit_status(exit_status.expected()))


def adopt_rank_if_worker() -> bool:
    """Make a rank's worker that began as a new interpreter like one that was forked."""
    global _is_worker
    if not (_own_pid or _is_worker) and (found := workers.find_rank()):
        _is_worker = True
        rank, size = found
        process.make_world(b"", b"", [0] * size, rank)
        _open_predefined()
        p2p_methods.note_fork()
        comm_state.refuse_calls(
            f"this process is a multiprocessing worker of rank {rank}, and only the rank itself "
            "can make MPI calls; return the data to it, and let it communicate. A worker imports "
            'the program anew, so top-level calls belong under `if __name__ == "__main__":`'
        )
    return _is_worker


def _open_predefined() -> None:
    COMM_WORLD._state.open(_WORLD_CONTEXT, rank_map.world())
    COMM_SELF._state.open(_SELF_CONTEXT, rank_map.RankMap([process.me]))
    INFO_ENV._state.update(Info.Create_env()._state)


def _connect_to_parents() -> None:
    if port_name := parents.port_name():
        from rte.mpi.dynamic import spawn

        parents.comm = spawn.report_to_parents(COMM_WORLD._state, port_name)
        parents.comm.name = "MPI_COMM_PARENT"


def _stay_out_of_the_job() -> None:
    """A forked child shares its parent's inbox and sockets, and would take its messages."""
    if len(process.hosts) == 1 and not process.me.address:
        return
    p2p_methods.note_fork()
    comm_state.refuse_calls(
        f"this process was forked from rank {process.me.rank}, as by multiprocessing, and only the "
        "rank itself can make MPI calls; return the data to it, and let it communicate"
    )


def _join_simulation() -> None:
    if (address := os.environ.pop("RTE_SIMULATION", "")) and pmi_session.registry:
        lifecycle.simulation = _load_plugin("rte.sim.rank.simulated").SimulatedRank(address)
        lifecycle.finalizers.append(lifecycle.simulation.finish)


def _load_plugin(name: str) -> Any:
    """Tools and the simulator stand on the runtime, which knows them only by name."""
    __import__(name)
    return sys.modules[name]


def Finalize() -> None:
    """End MPI, once all ranks are here. A program that exits cleanly need not call it."""
    global _finalized
    if _is_worker or _own_pid not in (0, os.getpid()):  # a child, running the rank's exit handlers
        return
    comm_state.state_of(COMM_WORLD)
    delete_attributes(COMM_SELF)
    delete_attributes(COMM_WORLD)
    if sessions:  # they go on, and the process leaves the job when it exits
        COMM_WORLD._state.alive = COMM_SELF._state.alive = False
    else:
        _wind_down()
        if pmi_session.registry:
            finalize.finalize()
        comm_state.refuse_calls("MPI has been finalized")
    _finalized = True
    _note_phase()


def _wind_down() -> None:
    lifecycle.run_finalizers()
    diagnosis.describe_finalize()


@atexit.register  # at import, so that it runs after the program's own handlers
def _at_exit() -> None:
    if c_library.attached:
        c_library.attached.prepare_exit()
    if os.getpid() == _own_pid and not lifecycle.is_ending:
        if abort_status and pmi_session.registry:
            pmi_session.abort(abort_status)
        _wind_down()


def Is_initialized() -> bool:
    """Tell whether MPI has been started, even if it has since ended."""
    return _thread_level is not None


def Is_finalized() -> bool:
    """Tell whether Finalize has returned."""
    return _finalized


def Query_thread() -> int:
    """Return the thread level. Every call is safe from any thread, whatever it is."""
    comm_state.state_of(COMM_WORLD)
    return _thread_level or THREAD_SINGLE


def Is_thread_main() -> bool:
    """Tell whether this thread started MPI."""
    return _thread.get_ident() == _main_thread
