"""What this host offers a job: its CPUs and how they nest, a cgroup's quota, and its GPUs.

It reads the kernel's files directly: psutil counts cores but cannot say which threads share one,
or which of them this process may use.
"""

from __future__ import annotations

import os

from rte.base.model import LEVELS, HostFacts
from rte.base.text import cpu_list

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any

COUNTING_LEVELS = ("core", "hwthread")

_SYSTEM = "/sys/devices/system"


def gather(levels: Sequence[str] = LEVELS) -> dict[str, Any]:
    """Return the facts as JSON. Fewer `levels` mean fewer files to read."""
    from rte.launcher import gpus

    return gather_cpus(levels) | gpus.facts(os.environ)


def gather_cpus(levels: Sequence[str] = COUNTING_LEVELS) -> dict[str, Any]:
    if description := os.environ.get("HWLOC_SYNTHETIC"):
        from rte.launcher.synthetic import synthetic_topology

        topology, quota = synthetic_topology(description), None
        threads = len(topology["hwthread"])
    else:
        topology, quota = read_topology(os.sched_getaffinity(0), levels), read_quota()
        threads = os.cpu_count() or 0
    return {"topology": topology, "quota": quota, "all_threads": threads}


def usable_cores() -> int:
    return HostFacts.from_json(gather_cpus()).usable()


def read_topology(
    allowed: set[int], levels: Sequence[str] = LEVELS, system: str = _SYSTEM
) -> dict[str, list[list[int]]]:
    """Return each level's objects, cut down to the `allowed` threads, in hwloc's logical order."""
    owners = {level: _owners(level, allowed, system) for level in levels}
    ordered = sorted(allowed, key=lambda cpu: [owners[level][cpu] for level in levels])
    topology = {}
    for level, owner in owners.items():
        objects: dict[int, list[int]] = {}
        for cpu in ordered:
            objects.setdefault(owner[cpu], []).append(cpu)
        topology[level] = list(objects.values())
    return topology


def _owners(level: str, allowed: set[int], system: str) -> dict[int, int]:
    """Label each thread with the lowest allowed thread of its object at this level."""
    owner: dict[int, int] = {}
    for cpu in sorted(allowed):
        if cpu not in owner:
            siblings = _siblings(level, f"{system}/cpu/cpu{cpu}")
            if siblings is None:  # a sandbox may show no topology at all
                siblings = list(allowed) if level in ("package", "numa", "l3cache") else []
            owner |= dict.fromkeys([cpu, *siblings], cpu)
    return owner


def _siblings(level: str, cpu_dir: str) -> list[int] | None:
    if level == "hwthread":
        return []
    if level == "core":
        return cpu_list(_read(f"{cpu_dir}/topology/thread_siblings_list"))
    if level == "package":
        return cpu_list(_read(f"{cpu_dir}/topology/core_siblings_list"))
    if level == "numa":
        node = next((name for name in _listing(cpu_dir) if name.startswith("node")), "node")
        return cpu_list(_read(f"{cpu_dir}/{node}/cpulist"))
    for index in _listing(f"{cpu_dir}/cache"):
        if level == f"l{_read(f'{cpu_dir}/cache/{index}/level')}cache":
            return cpu_list(_read(f"{cpu_dir}/cache/{index}/shared_cpu_list"))
    return None


def read_quota(membership: str = "/proc/self/cgroup", root: str = "/sys/fs/cgroup") -> int | None:
    """Return the tightest CPU quota of this process's cgroups and their parents, rounded up."""
    quotas = []
    for group, version in _cgroups("cpu", membership, root):
        if version == 1:
            words = [_read(f"{group}/cpu.cfs_quota_us"), _read(f"{group}/cpu.cfs_period_us")]
        else:
            words = _read(f"{group}/cpu.max").split()
        if words and all(word.isdigit() for word in words):
            quotas.append(-(-int(words[0]) // int(words[1])))
    return min(quotas, default=None)


def read_memory_limit(
    membership: str = "/proc/self/cgroup", root: str = "/sys/fs/cgroup"
) -> int | None:
    """Return the tightest limit on memory of this process's cgroups and their parents."""
    names = {1: "memory.limit_in_bytes", 2: "memory.max"}
    limits = (_read(f"{group}/{names[v]}") for group, v in _cgroups("memory", membership, root))
    return min(map(int, filter(str.isdigit, limits)), default=None)


def _cgroups(controller: str, membership: str, root: str) -> Iterator[tuple[str, int]]:
    """Yield the directory and the version of each cgroup that holds this process."""
    for line in _read(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        parts = path.split("/")
        # A container may see its own cgroup as the root, whatever the path says.
        for depth in range(len(parts)):
            yield "/".join([root, controllers, *parts[: depth + 1]]), 1 if controllers else 2


def _read(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read()).strip()
    except OSError:
        return ""


def _listing(path: str) -> list[str]:
    try:
        return sorted(os.listdir(path))
    except OSError:
        return []
