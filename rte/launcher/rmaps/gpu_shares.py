"""Which of a host's GPUs each of its ranks gets: the least used, and among those the nearest."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections import Counter
    from collections.abc import Sequence

    from rte.base.model import CpuSet, HostFacts

_BESIDE, _SAME_PACKAGE, _FAR = range(3)


def share(
    ranks: Sequence[tuple[Sequence[str], CpuSet | None]],
    per_rank: int,
    facts: HostFacts | None,
    users: Counter[str],
) -> list[tuple[str, ...]]:
    """Each rank comes as the GPUs that it may have, and the CPUs that it is bound to.

    `users` counts the ranks on each GPU, and is brought up to date.
    """
    distances = [{gpu: _distance(gpu, cpus, facts) for gpu in pool} for pool, cpus in ranks]
    given: list[list[str]] = [[] for _ in ranks]
    # Near ones go first, or a rank with none near might take the only one near another.
    for reach in _BESIDE, _SAME_PACKAGE, _FAR:
        for (pool, _), distance, own in zip(ranks, distances, given, strict=True):
            if len(own) == per_rank or (reach < _FAR and reach not in distance.values()):
                continue
            fair = max(1, len(ranks) * per_rank // len(pool))
            choices = sorted(
                (users[gpu], distance[gpu], place, gpu)
                for place, gpu in enumerate(pool)
                if own.count(gpu) < pool.count(gpu)
                and (reach == _FAR or (distance[gpu] == reach and users[gpu] < fair))
            )
            taken = [gpu for *_, gpu in choices[: per_rank - len(own)]]
            own.extend(taken)
            users.update(taken)
    return list(map(tuple, given))


def _distance(gpu: str, cpus: CpuSet | None, facts: HostFacts | None) -> int:
    if not (cpus and facts and facts.gpu_cpus):
        return _FAR
    if gpu.startswith("GPU-"):  # a UUID may be cut short
        gpu = next((name for name in facts.gpu_cpus if name.startswith(gpu)), gpu)
    near = set(facts.gpu_cpus.get(gpu, ()))
    if not near.isdisjoint(cpus):
        return _BESIDE
    packages = (each for each in facts.topology["package"] if cpus[0] in each)
    return _FAR if all(map(near.isdisjoint, packages)) else _SAME_PACKAGE
