from rte.mpi.hooks.events import Observer

class Focus(Observer):
    @property
    def address(self) -> int: ...
