"""One rank's share of an array that is dealt over a grid of ranks."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from rte.mpi.base.constants import (
    DISTRIBUTE_BLOCK,
    DISTRIBUTE_CYCLIC,
    DISTRIBUTE_DFLT_DARG,
    DISTRIBUTE_NONE,
    ERR_ARG,
)
from rte.mpi.base.errors import error

_Stretches = list[tuple[int, int, int, int]]  # of an axis: (start, count, step, length), in items


def share(
    size: int,
    rank: int,
    gsizes: Sequence[int],
    distribs: Sequence[int],
    dargs: Sequence[int],
    psizes: Sequence[int],
) -> list[_Stretches]:
    if min(psizes, default=1) < 1 or prod(psizes) != size or not 0 <= rank < size:
        detail = f"a grid of {list(psizes)} does not hold rank {rank} of {size} processes"
        raise error(ERR_ARG, detail, ValueError)
    chosen = []
    for axis, (length, ranks) in enumerate(zip(gsizes, psizes, strict=True)):
        block = _block_length(distribs[axis], dargs[axis], length, ranks)
        position = rank // prod(psizes[axis + 1 :]) % ranks  # the grid is always in C order
        chosen.append(_dealt(length, block, position, ranks))
    return chosen


def _block_length(distribution: int, wish: int, length: int, ranks: int) -> int:
    """Every distribution deals blocks in turn; they differ in the blocks' length."""
    if distribution == DISTRIBUTE_NONE and ranks == 1:
        return max(length, 1)
    if distribution not in (DISTRIBUTE_BLOCK, DISTRIBUTE_CYCLIC):
        detail = f"an axis over {ranks} processes needs DISTRIBUTE_BLOCK or DISTRIBUTE_CYCLIC"
        raise error(ERR_ARG, detail, ValueError)
    least = max(-(-length // ranks), 1) if distribution == DISTRIBUTE_BLOCK else 1
    if wish != DISTRIBUTE_DFLT_DARG and wish < least:
        raise error(ERR_ARG, f"a block must have at least {least} items, not {wish}", ValueError)
    return max(wish, least)


def _dealt(length: int, block: int, position: int, ranks: int) -> _Stretches:
    """One rank's whole blocks of an axis, and the short one that may follow them."""
    first, step = position * block, ranks * block
    full = len(range(first, length - block + 1, step))
    last = first + full * step
    return [(first, full, step, block), (last, 1, 0, max(length - last, 0))]
