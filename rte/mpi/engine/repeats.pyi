from collections.abc import Callable

from rte.mpi.engine.collective import Collective
from rte.mpi.engine.handle import Handle

def run(
    prepare: Callable[..., Collective],
    comm: Handle,
    buffers: tuple[object, ...],
    options: tuple[object, ...],
) -> None: ...
def is_absent(buffer: object) -> bool: ...
