from rte.mpi.binding.core.handle import Handle
from rte.mpi.binding.requests.status import Status

__pyx_capi__: dict[str, object]

def address_of(value: Handle | Status) -> int: ...
