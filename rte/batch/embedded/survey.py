"""What the pool wants to know of a host. On another host it runs in place of the daemon."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress

from rte.base.model import HostFacts
from rte.launcher import hostinfo

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_SAMPLE_SECONDS = 0.4


def main(read_fd: int, write_fd: int) -> NoReturn:
    with open(read_fd) as question, open(write_fd, "w") as answer:
        print(json.dumps(gather(**json.loads(question.readline()))), file=answer)
    os._exit(0)


def gather(sample: bool = False) -> dict[str, Any]:
    """Return fields of a `Host`. With `sample`, also take the time to see which cores are busy."""
    facts = HostFacts.from_json(hostinfo.gather(hostinfo.COUNTING_LEVELS))
    with open("/proc/meminfo") as lines:  # psutil's import would double the time of a submission
        memory = {words[0]: int(words[1]) << 10 for words in map(str.split, lines)}
    total = min(memory["MemTotal:"], hostinfo.read_memory_limit() or memory["MemTotal:"])
    return {
        "slots": facts.usable(),
        "gpus": facts.gpus,
        "memory": total,
        "free_memory": min(total, memory["MemAvailable:"]),
        "load": round(os.getloadavg()[0], 2),
        "busy": _busy_cores() if sample else 0,
    }


def _busy_cores() -> int:
    """Subtract the queue's work from the host's, since other users' processes may be hidden."""
    import psutil

    ours = [psutil.Process()]
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if "RTE_QUEUE" in process.environ():
                ours.append(process)

    def spent() -> tuple[float, dict[int, float]]:
        each = {}
        for process in ours:
            with suppress(psutil.Error):
                each[process.pid] = sum(process.cpu_times()[:4])
        host = psutil.cpu_times()
        return host.user + host.nice + host.system, each

    began, (host_before, before) = time.monotonic(), spent()
    time.sleep(_SAMPLE_SECONDS)
    host_after, after = spent()
    own = sum(seconds - before.get(pid, seconds) for pid, seconds in after.items())
    return max(0, round((host_after - host_before - own) / (time.monotonic() - began)))
