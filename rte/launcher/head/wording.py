"""How the head's messages speak of ranks and hosts, so that they stay short in a large job."""

from __future__ import annotations

from rte.base.text import folded, host_list

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from rte.launcher.head.world import JobRank

_MOST_HOSTS = 8
_MOST_RUNS = 32


def numbered(numbers: Iterable[int]) -> str:
    distinct = set(numbers)
    runs = folded(distinct).split(",", _MOST_RUNS)
    if runs[_MOST_RUNS:]:
        runs[-1] = f"... ({len(distinct):,} in all)"
    return f"rank{'s' * (len(distinct) > 1)} {','.join(runs)}"


def ranks(group: Iterable[JobRank]) -> str:
    worlds: dict[int, list[int]] = {}
    for rank in group:
        worlds.setdefault(rank.world.index, []).append(rank.number)
    return " and ".join(
        numbered(numbers) + (f" of spawned world {world}" if world else "")
        for world, numbers in worlds.items()
    )


def hosts(names: Iterable[str]) -> str:
    return host_list(names, _MOST_HOSTS)


def placed(*group: JobRank) -> str:
    """Write "rank 3 on node2", or "ranks 0-3 on node1, node2"."""
    return f"{ranks(group)} on {hosts(rank.host_name for rank in group)}"
