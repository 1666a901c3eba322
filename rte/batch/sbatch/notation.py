"""How Slurm writes the names of files, lists of hosts, and counts for each host."""

from __future__ import annotations

import re
from itertools import groupby

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

NO_TASK = 0xFFFFFFFE  # %a of a job that is no array
_WIDEST = 10


def file_name(pattern: str, codes: Mapping[str, int | str]) -> str:
    """Fill in ``%j`` and ``%4a``. An unknown code stays, and a backslash turns them all off."""
    if "\\" in pattern:
        return re.sub(r"\\(.?)", r"\1", pattern)

    def filled(code: re.Match[str]) -> str:
        value = "%" if code[0] == "%%" else codes.get(code[2], code[0])
        width = min(int(code[1] or 0), _WIDEST) if isinstance(value, int) else 0
        return str(value).zfill(width)

    return re.sub(r"%([0-9]{0,9})(.)", filled, pattern)


def host_list(hosts: Iterable[str]) -> str:
    """Write ``node[1-3,7],login``, and keep the order, since the first host runs the script."""
    pieces = []
    for (stem, numbered), group in groupby(hosts, _family):
        names = list(group)
        if not numbered or len(names) == 1:
            pieces += names
            continue
        runs: list[list[str]] = []
        for digits in (name[len(stem) :] for name in names):
            if runs and str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])) == digits:
                runs[-1][1:] = [digits]
            else:
                runs.append([digits])
        pieces.append(f"{stem}[{','.join(map('-'.join, runs))}]")
    return ",".join(pieces)


def _family(host: str) -> tuple[str, bool]:
    stem = host.rstrip("0123456789")
    return stem, stem != host and ":" not in host


def counts(numbers: Iterable[int]) -> str:
    """Write ``2(x3),1``."""
    runs = ((number, len(list(same))) for number, same in groupby(numbers))
    return ",".join(f"{number}(x{times})" if times > 1 else str(number) for number, times in runs)


def duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    days, hours = divmod(minutes // 60, 24)
    return (f"{days}-" if days else "") + f"{hours:02}:{minutes % 60:02}:{rest:02}"
