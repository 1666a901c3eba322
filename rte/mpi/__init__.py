"""The MPI runtime, one module a chapter of the standard. Programs use it as ``rte.MPI``.

Importing it loads what most programs need and starts nothing: a fork server does it once a host.
"""

from rte.mpi import essentials as essentials
from rte.mpi import internals as internals
from rte.mpi import rc as rc
