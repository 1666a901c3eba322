"""Dynamic processes: how groups that share no communicator come to have one.

    meeting     two groups learn each other's members through their leaders
    contacts    what a process must know to reach one of another job
    ports       Accept, Connect and Join
    spawn       Spawn, and the children's side of it
    names       publishing a port under a name

Those that need sockets are imported on first use.
"""

import os

from rte.mpi import launcher
from rte.mpi.commstate import CommState
from rte.mpi.hints import Final
from rte.mpi.info import INFO_NULL, Info

__all__ = ["MAX_PORT_NAME", "Close_port", "Open_port"]

MAX_PORT_NAME: Final = 1024

# How children learn their parents' port: from their own mpirun's environment, or else its store.
PORT_VARIABLE, PORT_KEY = "RTE_PARENT_PORT", "rte-parent-port"

parent: CommState | None = None


def Open_port(info: Info = INFO_NULL) -> str:
    """Return the name of a new port for Accept. It holds the port's key: share it with care."""
    from rte.mpi.dynamic import ports

    return ports.Port().name


def Close_port(port_name: str) -> None:
    """Close a port of this process. Callers that still wait at it get an error."""
    from rte.mpi.dynamic import ports

    ports.own(port_name).close()


def meet_parents(world: CommState) -> None:
    """Init's part of a Spawn."""
    global parent
    registry = launcher.registry
    if not (registry and registry.ours):
        return
    if port_name := os.environ.pop(PORT_VARIABLE, "") or registry.get(PORT_KEY):
        from rte.mpi.dynamic import spawn

        parent = spawn.report_to_parents(world, port_name)
        parent.name = "MPI_COMM_PARENT"


def forget(freed: CommState) -> None:
    global parent
    if freed is parent:
        parent = None
