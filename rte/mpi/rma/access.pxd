from rte.mpi.binding.core.handle cimport Handle
from rte.mpi.rma.window cimport BaseWinState


cpdef BaseWinState window_of(Handle win)
