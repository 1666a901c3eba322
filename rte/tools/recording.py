"""A rank's part of ``--trace``."""

import os

from rte.mpi.base import parameters, pmi_session
from rte.mpi.binding.core import clock, process
from rte.mpi.comm.communicator import COMM_WORLD
from rte.mpi.hooks.events import Observer
from rte.mpi.hooks.recorder import Recorder
from rte.mpi.runtime import lifecycle
from rte.tools import alignment, sampling
from rte.tools.spool import Spool


def start(directory: str, init_began: int) -> list[Observer]:
    try:
        spool = Spool(directory)
        name, offset = ("simulated", 0) if clock.is_simulated() else alignment.align(init_began)
        spool.open()
    except OSError as error:
        pmi_session.abort(1, f"cannot write the trace to {error.filename}: {error.strerror}")
    recorder = Recorder(spool.next_window, offset, parameters.flag("mpi_trace_internals", False))
    recorder.define(
        rank=process.me.rank,
        size=len(process.hosts),
        host=lifecycle.host_name(),
        clock=name,
        cpus=sorted(os.sched_getaffinity(0)),
        simulated=clock.is_simulated(),
    )
    if clock.is_simulated() or not parameters.flag("mpi_trace_stacks", True):
        return [recorder]
    return [recorder, sampling.start(spool, offset, COMM_WORLD.size)]
