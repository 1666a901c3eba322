"""Which communicators reach beyond what this process's launcher can see."""

from _weakref import ReferenceType, ref

from rte.mpi.binding.core import process
from rte.mpi.binding.core.comm_state import BaseCommState
from rte.mpi.runtime import diagnosis

of_same_mpirun: set[bytes] = set()

_jobs_reached: dict[ReferenceType[BaseCommState], set[bytes]] = {}


def note(comm: BaseCommState) -> None:
    """Jobs stay connected while any handle or request refers to the communicator."""
    if jobs := {job for job, _ in comm.endpoints.identities()} - {process.me.job}:
        key = ref(comm, _drop)
        _jobs_reached[key] = jobs
        if jobs - of_same_mpirun:
            diagnosis.outside[key] = "a connected job"


def _drop(key: ReferenceType[BaseCommState]) -> None:
    del _jobs_reached[key]
    diagnosis.outside.pop(key, None)


def is_connected_to(job: bytes) -> bool:
    live = (jobs for key, jobs in list(_jobs_reached.items()) if (comm := key()) and comm.alive)
    return job not in of_same_mpirun and any(job in jobs for jobs in live)


def is_within_mpirun(comm: BaseCommState) -> bool:
    return _jobs_reached.get(ref(comm), set()) <= of_same_mpirun
