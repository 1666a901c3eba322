"""A running Slurm script's job, as its commands know it, and the variables that tell of it."""

from __future__ import annotations

import json
import os
import pwd
import sys
from bisect import bisect
from functools import cache

from rte.base.errors import RteError
from rte.base.record import Record
from rte.batch.model import NO_INDEX, Seat
from rte.batch.sbatch import notation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

VARIABLE = "RTE_JOB_SBATCH"
COMMANDS = os.path.join(os.path.dirname(__file__), "commands")
# Slurm's own commands stop at an empty configuration, by whatever path they were reached.
_NO_CLUSTER = {"SLURM_CONF": os.devnull}
_OF_SLURM = ("SLURM_", "SLURMD_", "SRUN_")
LEADING_TO_A_CLUSTER = ("SLURM_CONF", "SLURM_JWT", "SLURM_CLUSTERS")


class Submitted(Record):
    """What is kept of a Slurm script's options, as the job's ``details["sbatch"]``."""

    name: str
    script: str  # its path
    submit_directory: str
    submit_host: str
    directory: str
    variables: Mapping[str, str]  # those that do not depend on where it runs
    output: str
    error: str = ""
    input: str = ""
    append: bool = False
    exported: Sequence[str] | None = None  # unless all variables are
    indexes: Sequence[Sequence[int]] = ()  # the ranges of an array
    cpus_per_task: int = 1
    rank_cpus: int = 1  # the same, unless --cpus-per-gpu has settled it
    gpus_per_task: int = 0  # that srun binds to each
    seconds: float | None = None

    def task_id(self, job: int, index: int) -> int:
        """As in Slurm, an array's tasks have ids of their own. They follow the array's."""
        return job + bisect(_sorted(tuple(map(tuple, self.indexes))), index)

    def codes(self, job: int, index: int, host: str) -> dict[str, int | str]:
        """Return what ``%j`` and the rest stand for in the script's own files."""
        own, task = self.task_id(job, index), notation.NO_TASK if index == NO_INDEX else index
        ids: dict[str, int | str] = {"A": job, "a": task, "b": task % 10, "j": own, "J": own}
        names = {"s": "batch", "N": host.partition(".")[0], "u": user(), "x": self.name}
        return ids | names | {"n": 0, "t": 0}

    def path(self, pattern: str, job: int, index: int, host: str) -> str:
        name = notation.file_name(pattern, self.codes(job, index, host))
        return os.path.normpath(os.path.join(self.directory, name))


class Job(Record):
    submitted: Submitted
    id: int  # the queue's, which an array's tasks share
    index: int
    seats: Sequence[Seat]
    steps_file: str  # on the first host: see `srun`

    @classmethod
    def enclosing(cls) -> Job:
        if VARIABLE not in os.environ:
            raise RteError("this command works only in a Slurm script that rte's queue runs.")
        known: dict[str, Any] = json.loads(os.environ[VARIABLE])
        known["seats"] = [Seat(**seat) for seat in known["seats"]]
        known["submitted"] = Submitted(**known["submitted"])
        return cls(**known)

    @property
    def task_id(self) -> int:
        return self.submitted.task_id(self.id, self.index)

    def variables(self) -> dict[str, str]:
        """Those of sbatch(1), for the script itself."""
        seats = self.seats
        if "SLURM_NTASKS" not in self.submitted.variables:  # then mpirun may fill whole hosts
            each = self.submitted.cpus_per_task
            seats = [seat.replace(ranks=len(seat.cores) // each) for seat in seats]
        hosts = notation.host_list(seat.host for seat in seats)
        found: dict[str, object] = {
            **self.submitted.variables,
            **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), self.task_id),
            **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), hosts),
            **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), len(seats)),
            **dict.fromkeys(("SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS"), 0),
            **self.node_variables(seats[0]),
            "SLURM_JOB_NAME": self.submitted.name,
            "SLURM_JOB_USER": user(),
            "SLURM_JOB_UID": os.getuid(),
            "SLURM_JOB_GID": os.getgid(),
            "SLURM_JOB_CPUS_PER_NODE": notation.counts(len(seat.cores) for seat in seats),
            "SLURM_TASKS_PER_NODE": notation.counts(seat.ranks for seat in seats),
            "SLURM_SUBMIT_DIR": self.submitted.submit_directory,
            "SLURM_SUBMIT_HOST": self.submitted.submit_host,
            "SLURM_CLUSTER_NAME": "rte",
            "SLURM_TASK_PID": os.getpid(),
            "ENVIRONMENT": "BATCH",
            "HOSTNAME": os.uname().nodename,
            "RTE_ALLOCATION": json.dumps(seats, default=Record.as_dict),
            "RTE_JOB_PYTHON": sys.executable,
            VARIABLE: json.dumps(self, default=Record.as_dict),
        }
        if seats[0].gpus:
            found["SLURM_JOB_GPUS"] = ",".join(seats[0].gpus)
        if self.index != NO_INDEX:
            found |= {"SLURM_ARRAY_JOB_ID": self.id, "SLURM_ARRAY_TASK_ID": self.index}
        return {name: str(value) for name, value in found.items()} | _NO_CLUSTER

    def node_variables(self, seat: Seat) -> dict[str, object]:
        gpus = {"SLURM_GPUS_ON_NODE": len(seat.gpus)} if seat.gpus else {}
        return {"SLURMD_NODENAME": seat.host, "SLURM_CPUS_ON_NODE": len(seat.cores), **gpus}


@cache
def _sorted(spans: tuple[tuple[int, ...], ...]) -> list[int]:
    return sorted({index for span in spans for index in range(*span)})


@cache
def user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # as in a container
        return os.environ.get("USER", str(os.getuid()))


def outside_slurm(env: Mapping[str, str]) -> dict[str, str]:
    """Drop what tells of a Slurm job, real or ours, that the submitter itself runs in."""
    if "SLURM_JOB_ID" not in env:
        return dict(env)
    is_ours = env.get("SLURM_CONF") == os.devnull
    lasting = ("SLURM_TMPDIR",) if is_ours else LEADING_TO_A_CLUSTER
    kept = {k: v for k, v in env.items() if k.startswith(lasting) or not k.startswith(_OF_SLURM)}
    if "PATH" in kept:
        kept["PATH"] = ":".join(each for each in kept["PATH"].split(":") if each != COMMANDS)
    return kept
