"""What ranks and their launcher say to each other in a job that outlives a failure.

The head knows of every death and survives them all. So it puts the failures in one order,
and settles each agreement by itself: one request from each host, and one answer for all.

A rank adds these to PMI. The last two have no reply.

``cmd=rte_listen``
    It comes with a socket, to which the daemon writes notices from then on.
``cmd=rte_ready``
    Init is over, so the others can do without this rank.
``cmd=rte_revoke context=N members=MEMBERS``
``cmd=rte_agree context=N members=MEMBERS number=N group=0|1 flag=N acknowledged=N``
    ``number`` counts the communicator's agreements. An intercommunicator has two groups.

A job is one world, and is named by the hexadecimal digits of that world's name in PMI.
"""

from __future__ import annotations

import struct
from itertools import groupby

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

_NOTICE = struct.Struct("QIiiiii")  # `struct notice` of the engine's recovery.h
_FAILED, _REVOKED, _AGREED = range(3)


def job_of(world_name: str) -> str:
    return world_name.removeprefix("rte_")


def write_members(members: Iterable[tuple[str, int]]) -> str:
    """Take each one's job and rank, in any order. Ranks in a row are ``job:first:end``."""
    runs = groupby(enumerate(sorted(members)), lambda each: (each[1][0], each[1][1] - each[0]))
    rows = ((job, [rank for _, (_, rank) in run]) for (job, _), run in runs)
    return ",".join(f"{job}:{ranks[0]}:{ranks[-1] + 1}" for job, ranks in rows)


def read_members(text: str) -> list[tuple[str, range]]:
    runs = (run.split(":") for run in text.split(","))
    return [(job, range(int(first), int(end))) for job, first, end in runs]


def among(members: str, job: str, ranks: Iterable[int]) -> list[int]:
    """Return those of a job's ranks that are members."""
    runs = [run for name, run in read_members(members) if name == job]
    return [rank for rank in ranks if any(rank in run for run in runs)]


def failed(job: str, rank: int) -> bytes:
    return _NOTICE.pack(int(job, 16), _FAILED, rank, 0, 0, 0, 0)


def revoked(context: int) -> bytes:
    return _NOTICE.pack(context, _REVOKED, 0, 0, 0, 0, 0)


def agreed(
    context: int, number: int, flags: Sequence[int], failures: int, is_unacknowledged: bool
) -> bytes:
    """`failures` is how many the job had had, and so tells who took no part."""
    return _NOTICE.pack(context, _AGREED, number, *flags, failures, is_unacknowledged)
