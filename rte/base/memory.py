"""Hold the processes below this one to an amount of memory, by watching them.

What counts is what the kernel cannot drop: private and shared memory, in RAM or in swap. A page
that several processes have counts once, and a page of a file not at all.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from rte.base.loop import Loop

_PAUSE_SECONDS = 0.1
_SPARING = 20  # a look at a large job is slow, and may take only so small a part of the time


def watch(loop: Loop, limit: int, on_excess: Callable[[], object]) -> None:
    """Call back once. It takes two looks: a child of vfork seems to own its parent's pages."""

    def look(was_over: bool = False) -> None:
        began = time.monotonic()
        is_over = _exceeds(limit)
        if is_over and was_over:
            on_excess()
        elif is_over:
            loop.after(_PAUSE_SECONDS / 5, lambda: look(True))
        else:
            loop.after(max(_PAUSE_SECONDS, _SPARING * (time.monotonic() - began)), look)

    loop.after(_PAUSE_SECONDS, look)


def excess(limit: int, host: str) -> str:
    return f"it used more than the {limit / 2**20:,.0f} MiB of memory that it asked for on {host}"


def _exceeds(limit: int) -> bool:
    """The counters of `status` cost nothing, but count a shared page for each process."""
    counters = {pid: _sizes(f"/proc/{pid}/status") for pid in _descendants(os.getpid())}
    if sum(_sum(each, "RssAnon", "RssShmem", "VmSwap") for each in counters.values()) <= limit:
        return False
    total = 0
    for pid, status in counters.items():
        shares = _sizes(f"/proc/{pid}/smaps_rollup")
        if "Pss_Anon" in shares:
            total += _sum(shares, "Pss_Anon", "Pss_Shmem", "SwapPss")
        else:  # before Linux 5.3
            total += max(0, _sum(shares, "Pss", "SwapPss") - _sum(status, "RssFile"))
    return total > limit


def _descendants(pid: int) -> Iterator[int]:
    """psutil would read every process of the host, for each job, ten times a second."""
    parents = [pid]
    while parents:
        parent = parents.pop()
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{parent}/task"):
                with suppress(OSError), open(f"/proc/{parent}/task/{thread}/children") as file:
                    parents += (children := list(map(int, file.read().split())))
                    yield from children


def _sizes(path: str) -> dict[str, int]:
    with suppress(OSError), open(path, encoding="latin-1") as lines:
        rows = [line.split() for line in lines if line.endswith(" kB\n") and line[:5] != "Name:"]
        return {words[0].removesuffix(":"): int(words[1]) << 10 for words in rows}
    return {}


def _sum(sizes: dict[str, int], *names: str) -> int:
    return sum(sizes.get(name, 0) for name in names)
