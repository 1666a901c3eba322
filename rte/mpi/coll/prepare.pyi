from typing import Any

from rte.mpi.binding.core.handle import Handle
from rte.mpi.binding.requests.collective import Collective

def barrier(comm: Handle, kind: int = 0) -> Collective: ...
def alltoallv(comm: Handle, sendbuf: Any, recvbuf: Any) -> Collective: ...
