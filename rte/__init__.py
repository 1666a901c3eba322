"""mpirun for parallel Python. Programs use the runtime through ``from rte import MPI``."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rte.batch.running import JobError, Result, run
    from rte.batch.submitting import Job, submit
    from rte.sim.cost import declare_cost

__version__ = "0.1.0"
__all__ = ["Job", "JobError", "Result", "__version__", "declare_cost", "run", "submit"]

_HOMES = {  # imported on first use, since every launch comes here
    "declare_cost": "rte.sim.cost",
    **dict.fromkeys(("JobError", "Result", "run"), "rte.batch.running"),
    **dict.fromkeys(("Job", "submit"), "rte.batch.submitting"),
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'rte' has no attribute {name!r}")
    value = globals()[name] = getattr(__import__(_HOMES[name], fromlist=[name]), name)
    return value
