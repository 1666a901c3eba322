"""MPI, with mpi4py's names and behaviour. Importing this module joins the job."""

from rte.mpi.api import *
from rte.mpi.datatype import _typealign as _typealign
from rte.mpi.datatype import _typecode as _typecode
from rte.mpi.internals import *
from rte.mpi.predefined import _typedict as _typedict
from rte.mpi.rc import start_as_configured as _start

_start()
