"""What the guardian and the daemon need to know and do about processes on Linux.

psutil is imported only on the paths that a clean job never takes.
"""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

ENDINGS: tuple[int, ...] = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
# What users and schedulers send to tell a job something, such as that its time is nearly up.
WARNINGS: tuple[int, ...] = (
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGABRT),
    *(signal.SIGXCPU, signal.SIGURG, signal.SIGPWR),
)
KILL_SECONDS = 5.0  # only a process that is stuck in the kernel outlasts SIGKILL this long


def reap(on_exit: Callable[[int, int], object]) -> bool:
    """Report the pid and exit code of each child that has ended. Return whether any is left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            on_exit(ended[0], os.waitstatus_to_exitcode(ended[1]))
    except ChildProcessError:
        return False
    return True


def kill_descendants(on_exit: Callable[[int, int], object] = lambda *_: None) -> list[int]:
    """Kill and reap everything below this process. Return the pids that would not die."""
    deadline = time.monotonic() + KILL_SECONDS
    while reap(on_exit):
        import psutil

        descendants = psutil.Process().children(recursive=True)
        if time.monotonic() > deadline:
            return [process.pid for process in descendants]
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.005)
    return []


def close_all_but(*kept: int) -> None:
    """Close every descriptor above stderr that is not named."""
    start = 3
    for fd in sorted([*kept, max(map(int, os.listdir("/proc/self/fd"))) + 1]):
        os.closerange(start, fd)
        start = max(start, fd + 1)


def signal_process(pid: int, number: int) -> bool:
    """Return whether there was anyone to take the signal."""
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def signal_group(group: int, number: int) -> bool:
    return signal_process(-group, number)


def catches(pid: int, number: int) -> bool:
    """Return whether a process has a handler for a signal."""
    return bool(int(_field(f"/proc/{pid}/status", "SigCgt:") or "0", 16) >> (number - 1) & 1)


def is_stopped(pid: int) -> bool:
    """By a signal, that is. A debugger's stop is a small t."""
    return (_field(f"/proc/{pid}/status", "State:") or "").strip().startswith("T")


def ancestors(pid: int) -> Iterable[int]:
    while pid := int(_field(f"/proc/{pid}/status", "PPid:") or 0):
        yield pid


def oom_kills() -> int:
    """Count the victims of the out-of-memory killer since boot, a cgroup's limit included."""
    return int(_field("/proc/vmstat", "oom_kill ") or 0)


def members(groups: Iterable[int]) -> Iterable[tuple[int, int]]:
    """Yield the pid and the group of each process that is in one of these groups."""
    wanted = set(groups)
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:  # `suppress` would take longer than the call, for each process of the host
            group = os.getpgid(pid)
        except OSError:
            continue
        if group in wanted:
            yield pid, group


def usage(groups: Iterable[int]) -> dict[int, tuple[float, int]]:
    """Return the CPU seconds and resident bytes of each process group."""
    import psutil

    totals = dict.fromkeys(groups, (0.0, 0))
    for pid, group in members(totals):
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            seconds, resident = totals[group]
            seconds += sum(process.cpu_times()[:4])
            totals[group] = (seconds, resident + process.memory_info().rss)
    return totals


def reaped_usage() -> tuple[float, int]:
    """Return the CPU seconds of all that was reaped below us, and the largest one's peak bytes."""
    import resource

    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime, used.ru_maxrss << 10


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def ending(code: int) -> str:
    """Say how a process ended, from its exit code."""
    if code < 0:
        return f"was killed by {signal_name(-code)} ({signal.strsignal(-code)})"
    return f"exited with status {code}"


def _field(path: str, label: str) -> str | None:
    with suppress(OSError), open(path, encoding="latin-1") as lines:
        return next((line[len(label) :] for line in lines if line.startswith(label)), None)
    return None
