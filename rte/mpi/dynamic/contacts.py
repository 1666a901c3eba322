"""What a process must know to reach one of another job. Messages between jobs go over TCP."""

import fcntl
import termios
import time
from contextlib import suppress
from functools import cache

from rte.mpi import environment, launcher, network, process, ties
from rte.mpi.engine import farewell, progress
from rte.mpi.errorclasses import ERR_PORT
from rte.mpi.errors import error
from rte.mpi.process import Process

FAMILY_KEY = "rte-family"

_TIME_TO_DELIVER = 0.001

_strangers: set[Process] = set()


@cache
def family() -> str:
    """The same for all worlds of one mpirun: the name of the first."""
    registry = launcher.registry
    return (registry and registry.ours and registry.get(FAMILY_KEY)) or process.me.job.hex()


@cache
def start_listening() -> None:
    try:
        listener, process.me.card = network.listen()
    except OSError as failure:
        raise error(ERR_PORT, f"cannot listen for other jobs: {failure}") from None
    farewell.turn_away_callers_at(listener)
    network.start_answering()
    environment.last_duties.insert(0, _deliver_the_rest)


def own() -> list[str]:
    """The arguments for `learn`."""
    start_listening()
    return [process.me.secret.hex(), process.me.card, family()]


def learn(member: Process, secret: str, card: str, its_family: str) -> None:
    if member.world_rank is None:
        member.secret, member.card = bytes.fromhex(secret), card
        _strangers.add(member)
        if its_family == family():
            ties.kin.add(member.job)


def _deliver_the_rest() -> None:
    """Jobs do not wait for each other to end, and an exit can discard what TCP has yet to send."""
    for peer in _strangers:
        while _has_unacknowledged_bytes(peer):
            progress.advance()
            time.sleep(_TIME_TO_DELIVER)


def _has_unacknowledged_bytes(peer: Process) -> bool:
    if peer.descriptor >= 0 and not peer.gone:
        with suppress(OSError):  # another thread has just found it closed
            return any(fcntl.ioctl(peer.descriptor, termios.TIOCOUTQ, bytes(4)))
    return False
