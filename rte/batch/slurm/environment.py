"""Slurm's commands read options from variables, which must not change what was asked of rte."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from contextlib import suppress

from rte.batch.model import Request

# These would filter a listing, spare a job from scancel, or lead to another cluster.
FOR_QUERIES = 'unset "${!SQUEUE_@}" "${!SCANCEL_@}" SLURM_CLUSTERS'
FOR_SINFO = 'unset "${!SINFO_@}"'
# Those of a job that we run in ourselves, and srun's own options. The rest lead to the cluster.
WITHOUT_A_JOB = (
    'for _name in "${!SLURM_@}" "${!SRUN_@}"; do case $_name in '
    "SLURM_CONF* | SLURM_JWT | SLURM_CLUSTERS | SLURM_HINT | SLURM_MPI_TYPE) ;; "
    '*) unset "$_name" ;; esac; done'
)

_BY_FIELD = {
    "name": ("JOB_NAME",),
    "output": ("OUTPUT",),
    "array": ("ARRAY_INX",),
    "retries": ("REQUEUE", "NO_REQUEUE"),
    "requeues": ("REQUEUE", "NO_REQUEUE"),
    "cpus_per_rank": ("CPUS_PER_GPU", "TRES_PER_TASK", "OVERCOMMIT"),
    "time": ("TIMELIMIT",),
    "partition": ("PARTITION",),
    "account": ("ACCOUNT",),
    "mem_per_rank": ("MEM_PER_CPU", "MEM_PER_NODE", "MEM_PER_GPU"),
    "gpus_per_rank": ("GPUS", "GPUS_PER_NODE", "GPUS_PER_SOCKET", "GPUS_PER_TASK"),
}
# As defaults, these would make a job other than the one that rte keeps track of.
_REFUSED = {
    "OUTPUT": "--output",
    "ARRAY_INX": "--array",
    "REQUEUE": "--retries",
    "WAIT": "rte wait",
}


def conflicting(request: Request) -> list[str]:
    """Name the variables that would undo the request. The others stay the user's defaults."""
    if request.sbatch:  # they outrank a Slurm script
        return []
    asked = (name for field in _BY_FIELD if getattr(request, field) for name in _BY_FIELD[field])
    return [f"SBATCH_{name}" for name in asked]


def for_sbatch(request: Request) -> str:
    lines = [
        f"unset {' '.join(conflicting(request))}",
        f"if [[ ${{SLURM_JOB_ID-}} ]]; then {WITHOUT_A_JOB}; fi",
    ]
    for name, instead in _REFUSED.items():
        if request.sbatch and name != "WAIT":
            continue
        refusal = f"rte cannot obey SBATCH_{name}. Unset it, and use {instead}."
        lines += [f"if [[ ${{SBATCH_{name}-}} ]]; then echo '{refusal}' >&2; exit 1; fi"]
    if request.gpus_per_rank:
        lines += ["if [[ ${SBATCH_GRES-} == *gpu* ]]; then unset SBATCH_GRES; fi"]
    return "\n".join(lines)


def options_of(script: str) -> list[str]:
    """Return the directives as words for sbatch, since only its command line outranks variables."""
    found: list[str] = []
    for line in script.split("\n"):
        if line.strip() and not line.lstrip().startswith("#"):
            break
        if re.match(r"#SBATCH\s+(?i:hetjob|packjob)", line):  # a command line is for the first
            break
        if line.startswith("#SBATCH"):
            with suppress(ValueError):  # sbatch will say what is wrong with it
                found += shlex.split(line.removeprefix("#SBATCH"), comments=True)
    return found


def overriding(request: Request, env: Mapping[str, str]) -> list[str]:
    """Name those that are set, and so would undo a printed script."""
    names = dict.fromkeys([*conflicting(request), "SBATCH_OUTPUT", "SBATCH_REQUEUE"])
    return [name for name in names if name in env]
