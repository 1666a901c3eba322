"""mpirun for parallel Python. Programs use the runtime through ``from rte import MPI``."""

__version__ = "0.1.0"
__all__ = ["__version__"]
