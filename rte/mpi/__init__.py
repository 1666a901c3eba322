"""The MPI runtime, one module a chapter of the standard. Programs use it as ``rte.MPI``.

Importing it loads everything and starts nothing, so that a fork server can do it once a host.
"""

from rte.mpi import api as api
from rte.mpi import internals as internals
from rte.mpi import rc as rc
