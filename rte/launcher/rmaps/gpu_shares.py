"""Which of a host's GPUs each of its ranks gets: the least used, and among those the nearest."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections import Counter
    from collections.abc import Mapping, Sequence

    from rte.base.model import CpuSet


def share(
    ranks: Sequence[tuple[Sequence[str], CpuSet | None]],
    per_rank: int,
    cpus_near: Mapping[str, Sequence[int]],
    users: Counter[str],
) -> list[tuple[str, ...]]:
    """Each rank comes as the GPUs that it may have, and the CPUs that it is bound to.

    `users` counts the ranks on each GPU, and is brought up to date.
    """

    def choices(rank: int) -> list[tuple[int, bool, str]]:
        """Those that it lacks, best first, each with its users and whether it is far."""
        pool, cpus = ranks[rank]
        rated = [
            (users[gpu], not (cpus and set(cpus) <= _near(gpu, cpus_near)), gpu)
            for gpu in pool
            if given[rank].count(gpu) < pool.count(gpu)
        ]
        return sorted(rated, key=lambda choice: choice[:2])

    def give(rank: int, gpus: Sequence[str]) -> None:
        taken = gpus[: per_rank - len(given[rank])]
        given[rank] += taken
        users.update(taken)

    given: list[list[str]] = [[] for _ in ranks]
    # Near ones go first, or a rank with none near might take the only one near another.
    for rank, (pool, cpus) in enumerate(ranks):
        if cpus and cpus_near and pool:
            fair = max(1, len(ranks) * per_rank // len(pool))
            give(rank, [gpu for used, is_far, gpu in choices(rank) if used < fair and not is_far])
    for rank in range(len(ranks)):
        give(rank, [gpu for _, _, gpu in choices(rank)])
    return list(map(tuple, given))


def _near(gpu: str, cpus_near: Mapping[str, Sequence[int]]) -> set[int]:
    """A UUID may be cut short."""
    if gpu.startswith("GPU-"):
        gpu = next((name for name in cpus_near if name.startswith(gpu)), gpu)
    return set(cpus_near.get(gpu, ()))
