"""Lets a program go on after its ranks have made different calls, as when a test fails on one."""

import gc

from rte.mpi.base import parameters
from rte.mpi.comm import create
from rte.mpi.comm.communicator import COMM_SELF, COMM_WORLD
from rte.mpi.context.state import CommState
from rte.mpi.rma.state import WinState

_RENEWAL = -2  # no count of `CommState.next_context` is negative, and Shrink has -1


def renew_communicators() -> None:
    """Give each a new context, so that nothing begun so far can match what is begun later.

    All ranks call this between the same two calls. Windows, and communicators with ranks of another
    world, stay as they are.
    """
    # A list of communicators would slow down making one, and this is rare.
    found = [each for each in gc.get_objects() if issubclass(type(each), CommState | WinState)]
    states = {COMM_WORLD._state, COMM_SELF._state}  # the fork server hides these from `gc`
    states |= {each for each in found if isinstance(each, CommState)}
    states -= {each.comm_state for each in found if isinstance(each, WinState)}
    for state in states:
        if state.alive and all(each.world_rank is not None for each in state.endpoints):
            state.reopen(hash((state.context, _RENEWAL)))
    create.restart_group_calls()
    if parameters.flag("mpi_check", False):
        from rte.mpi.checks import collectives

        collectives.calls_made.clear()
