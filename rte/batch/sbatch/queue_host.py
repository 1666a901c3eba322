"""From a Slurm script to the queue that runs it, which may be on another host."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from rte.base.errors import RteError
from rte.batch import launch, transitions
from rte.batch.model import JobId
from rte.batch.sbatch.batch_step import become
from rte.batch.sbatch.job import VARIABLE, Job
from rte.batch.store import Store

_ARRIVED = "RTE_JOB_ON_QUEUE_HOST"


def reach(command: str, words: Sequence[str]) -> None:
    """Return if the queue is this host's. Otherwise become the same command on its host."""
    if VARIABLE not in os.environ:
        return
    os.environ["RTE_STATE_DIR"] = os.path.dirname(os.environ["RTE_QUEUE"])
    host = Job.enclosing().submitted.submit_host
    if host == os.uname().nodename or _ARRIVED in os.environ:
        return
    flags = ["--quiet", "--mca", "ras", "none", "--mca", "plm", "^slurm", "--host", host, "-n", "1"]
    again = [sys.executable, "-P", "-m", "rte.batch.sbatch", command, *words]
    become([*launch.mpirun(), *flags, "-x", f"{_ARRIVED}=1", *again], os.environ)


def find(store: Store, text: str) -> JobId:
    """Read an id, which may be the SLURM_JOB_ID of an array's task. Call it while reading."""
    name = JobId.parse(text)
    earlier = store.rows("SELECT max(id) FROM jobs WHERE id <= ?", name.job)[0][0]
    if name.index is not None or earlier in (None, name.job):
        return name
    tasks = transitions.tasks(store, JobId(earlier))
    is_slurms = transitions.details_of(tasks[0]).get("sbatch", {}).get("indexes")
    if not is_slurms or name.job - earlier > len(tasks):
        raise RteError(f"you have no job {text}.")
    return JobId(earlier, tasks[name.job - earlier - 1]["number"])
