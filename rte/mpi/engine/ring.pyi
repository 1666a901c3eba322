from rte.mpi.process import Process

INBOX_SIZE: int

def attach(
    segment: int, endpoints: list[Process], index: int, stamp_salt: int, single_copy: bool
) -> None: ...
def adopt_after_fork() -> None: ...
