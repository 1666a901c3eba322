"""Every name of ``rte.MPI``."""

from rte.mpi.essentials import *
from rte.mpi.io.constants import *
from rte.mpi.io.file import *
from rte.mpi.session import *
from rte.mpi.topocomm import *
from rte.mpi.window.epochs import *
from rte.mpi.window.win import *

globals().pop("Final", None)  # it came along with the modules that hold only constants
