"""Launchers that we cannot talk to, known by their variables.

Under one of them every copy of a program would take itself for rank 0 of 1, so Init refuses.
"""

from collections.abc import Mapping

_OURS = "Start the job with `rte run`."

# The variable that counts the copies, who sets it, and the remedy. A launcher that runs inside
# another's job comes before that one.
_COUNTING = (
    ("WORLD_SIZE", "torchrun", "Start the job with `rte run --torch`."),
    ("OMPI_COMM_WORLD_SIZE", "Open MPI's mpirun", f"{_OURS[:-1]}, which takes the same flags."),
    ("PMI_SIZE", "a launcher that gave neither PMI_FD nor PMI_PORT", _OURS),
    ("SLURM_STEP_NUM_TASKS", "srun", "Pass --mpi=pmi2 to srun, or use `rte run` in its place."),
)
_UNCOUNTED = (
    ("PMIX_RANK", "a launcher that speaks only PMIx"),
    ("PALS_RANKID", "Cray's PALS"),
    ("ALPS_APP_PE", "Cray's aprun"),
)


def copies(env: Mapping[str, str]) -> int:
    """Return how many copies of this process the innermost launcher, ours too, has started."""
    return int(next(iter(_counts(env).values()), 1))


def _counts(env: Mapping[str, str]) -> dict[str, str]:
    counts = {name: env[name] for name, _, _ in _COUNTING if env.get(name, "").isdecimal()}
    if "LOCAL_RANK" not in env:  # a script may export it on its way to a launcher
        counts.pop("WORLD_SIZE", None)
    if "SLURM_PTY_PORT" in env:  # the shell of `srun --pty` runs on one task alone
        counts.pop("SLURM_STEP_NUM_TASKS", None)
    return counts


def refusal(env: Mapping[str, str]) -> str | None:
    """Return why this process must not be a world of one, or None if it may."""
    counts = _counts(env)
    for name, launcher, remedy in _COUNTING:
        if int(counts.get(name, 1)) > 1:
            return (
                f"this is one of {counts[name]} copies started by {launcher} ({name} says so), "
                f"and rte's runtime has no way to the others. {remedy}"
            )
    for name, launcher in () if counts else _UNCOUNTED:
        if name in env:
            return (
                f"this was started by {launcher} ({name} says so), and rte's runtime has no way "
                f"to the other copies. {_OURS}"
            )
    return None
