"""What comes before the pipeline and after it.

A short job's time goes on imports: the head's, the daemon's and the runtime's. For a job that looks
as if it will run here, the daemon and its fork server start first, so that the three overlap.
"""

from __future__ import annotations

import gc
import os

from rte.base.model import Node
from rte.launcher import pls
from rte.launcher.daemon import fork_server_client
from rte.launcher.head import apps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rte.base.model import JobSpec


def run(spec: JobSpec) -> int:
    """Run a job and return mpirun's status. What stops it before any rank starts is raised."""
    gc.set_threshold(50_000)  # collecting among fresh modules finds nothing
    _occupy_stdio()
    launcher = pls.select(spec)
    try:
        # The fork server is for the likely choice. If that is wrong, the daemon starts another.
        early = _start_early(spec, launcher)
        from rte.launcher import mpi_choice
        from rte.launcher.head import pipeline

        status = pipeline.run(mpi_choice.resolve(spec), launcher, early)
    finally:
        fetched = launcher.finish()
    return status or (0 if fetched else 1)


def _occupy_stdio() -> None:
    """If the caller closed one of them, a link must not be given its number."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(fd)


def _start_early(spec: JobSpec, launcher: pls.Launcher) -> pls.Link | None:
    """A wrong guess costs an idle daemon. Nothing of the user's runs before the job is mapped."""
    elsewhere = spec.policy.nolocal or any(app.hosts or app.hostfile for app in spec.apps)
    if elsewhere or spec.dry_run or spec.simulate or spec.preload_files or launcher.srun_here:
        return None
    if pls.needs_agent(spec, own_host=True):  # which this host may lack, if it runs no rank
        return None
    fork_server_client.expected = apps.plan(spec, link=None)
    try:
        return launcher.start([Node(os.uname().nodename, local=True)])[0]
    finally:
        fork_server_client.expected = None
