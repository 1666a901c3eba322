"""mpirun for parallel Python. Programs use the runtime through ``from rte import MPI``.

PYTEST_DONT_REWRITE: pytest would take this package for a plugin, and warn if it is already loaded.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rte import tools as tools
    from rte.api.executor import Executor
    from rte.api.results import JobError, Result
    from rte.api.running import run
    from rte.api.submitting import Job, submit
    from rte.sim.cost import declare_cost

__version__ = "0.1.0"
__all__ = ["Executor", "Job", "JobError", "Result", "__version__", "declare_cost", "run", "submit"]

_HOMES = {  # imported on first use, since every launch comes here
    "run": "rte.api.running",
    **dict.fromkeys(("JobError", "Result"), "rte.api.results"),
    **dict.fromkeys(("Job", "submit"), "rte.api.submitting"),
    "Executor": "rte.api.executor",
    "declare_cost": "rte.sim.cost",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> object:
    if name == "tools":
        return __import__("rte.tools").tools
    if name not in _HOMES:  # importing MPI joins the job, which a mere look must not do
        remedy = "; write 'from rte import MPI'" if name == "MPI" else ""
        raise AttributeError(f"module 'rte' has no attribute {name!r}{remedy}")
    value = globals()[name] = getattr(__import__(_HOMES[name], fromlist=[name]), name)
    return value
