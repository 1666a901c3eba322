"""mpirun for parallel Python. Programs use the runtime through ``from rte import MPI``."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rte.sim.cost import declare_cost

__version__ = "0.1.0"
__all__ = ["__version__", "declare_cost"]

_HOMES = {"declare_cost": "rte.sim.cost"}  # imported on first use, since every launch comes here


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'rte' has no attribute {name!r}")
    value = globals()[name] = getattr(__import__(_HOMES[name], fromlist=[name]), name)
    return value
