"""What a batch system granted to the job that mpirun runs in, read from its variables and files."""

from __future__ import annotations

from rte.errors import HostError, quoted
from rte.model import MAX_HOSTS
from rte.rds import hostlist
from rte.text import numbered, read_text, whole

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from rte.rds.entry import Entry


def queue(env: Mapping[str, str]) -> list[Entry]:
    """rte's own queue writes a JSON list, of `rte.batch.model.Seat`."""
    import json

    try:
        return [
            _granted(seat["host"], str(seat["ranks"]), "RTE_ALLOCATION").replace(
                user=seat["user"] and hostlist.checked_user(seat["user"], "RTE_ALLOCATION"),
                port=seat["port"],
                cores=tuple(seat["cores"]),
                gpus=None if seat["gpus"] is None else tuple(seat["gpus"]),
            )
            for seat in json.loads(env["RTE_ALLOCATION"])
        ]
    except (KeyError, TypeError, ValueError):
        raise HostError("RTE_ALLOCATION is not what the queue wrote.", "Unset it.") from None


def slurm(env: Mapping[str, str]) -> list[Entry]:
    variable = "SLURM_JOB_NODELIST" if env.get("SLURM_JOB_NODELIST") else "SLURM_NODELIST"
    hosts = hostlist.parse_list(env[variable], variable)
    counts = _slurm_counts(env, "SLURM_TASKS_PER_NODE")
    if len(counts) != len(hosts):
        # Inside a step the tasks are that step's, on its hosts alone, but the CPUs are the job's.
        per_task = whole(env.get("SLURM_CPUS_PER_TASK", "")) or 1
        counts = [cpus // per_task for cpus in _slurm_counts(env, "SLURM_JOB_CPUS_PER_NODE")]
    if len(counts) != len(hosts):
        raise HostError(
            f"SLURM_TASKS_PER_NODE does not give a count for each host of {variable}.",
            remedy="If this is no Slurm job, unset its variables or pass --mca ras ^slurm.",
        )
    return [host.replace(slots=count) for host, count in zip(hosts, counts, strict=True)]


def _slurm_counts(env: Mapping[str, str], variable: str) -> list[int]:
    """Spell out a list such as ``2(x3),1``."""
    counts: list[int] = []
    for piece in filter(None, env.get(variable, "").split(",")):
        count, repeated, times = piece.removesuffix(")").partition("(x")
        slots, hosts = whole(count), whole(times, MAX_HOSTS - len(counts)) if repeated else 1
        if slots is None or hosts is None:
            raise HostError(f"{variable}={quoted(env[variable])} is not a list like 2(x3),1.")
        counts += [slots] * hosts
    return counts


def pbs(env: Mapping[str, str]) -> list[Entry]:
    return _line_a_slot(env, "PBS_NODEFILE")


def lsf(env: Mapping[str, str]) -> list[Entry]:
    if words := env.get("LSB_MCPU_HOSTS", "").split():
        pairs = zip(words[::2], [*words[1::2], ""], strict=False)
        return [_granted(host, count, "LSB_MCPU_HOSTS") for host, count in pairs]
    if env.get("LSB_DJOB_HOSTFILE"):
        return _line_a_slot(env, "LSB_DJOB_HOSTFILE")
    return [_granted(host, "1", "LSB_HOSTS") for host in env["LSB_HOSTS"].split()]


def gridengine(env: Mapping[str, str]) -> list[Entry]:
    """A line has a host, its slots, a queue and a binding; a host comes once for each queue."""
    path = env["PE_HOSTFILE"]
    rows = ((where, line.split()) for where, line in numbered(path, read_text(path, "PE_HOSTFILE")))
    return [_granted(words[0], "".join(words[1:2]), where) for where, words in rows]


def _line_a_slot(env: Mapping[str, str], variable: str) -> list[Entry]:
    path = env[variable]
    return [_granted(host, "1", where) for where, host in numbered(path, read_text(path, variable))]


def _granted(host: str, count: str, where: str) -> Entry:
    slots = hostlist.checked_count(count, f"{host} {count}", where)
    return hostlist.parse_item(host, where)[0].replace(slots=slots)
