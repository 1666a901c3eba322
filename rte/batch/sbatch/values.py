"""The values of Slurm's options. Each reader's ValueError says what is wanted."""

from __future__ import annotations

import re
import signal
import time

from rte.base.text import whole

_MOST_MINUTES = 10 * 365 * 24 * 60
_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400}


def number(text: str) -> int:
    if (found := whole(text.strip(), 1 << 32)) is None:
        raise ValueError("a whole number")
    return found


def count(text: str) -> int:
    if not (found := whole(text.strip())):
        raise ValueError("a whole number above 0")
    return found


def integer(text: str) -> int:
    if not re.fullmatch(r"[-+]?\d{1,10}", text, re.ASCII):
        raise ValueError("a whole number")
    return int(text)


def node_range(text: str) -> tuple[int, int]:
    least, dash, most = text.partition("-")
    low, high = whole(least), whole(most if dash else least)
    if not low or not high or low > high:
        raise ValueError("a number of nodes, or a range such as 2-4")
    return low, high


def time_limit(text: str) -> int | None:
    """Return seconds, rounded up to minutes as Slurm does. None is no limit."""
    if text.lower() in ("-1", "infinite", "unlimited"):
        return None
    if re.fullmatch(r"(\d{1,9}-)?\d{1,9}(:\d{1,9}){0,2}", text, re.ASCII):
        numbers = list(map(int, re.split("[-:]", text)))
        first = 0 if "-" in text else 1 if len(numbers) == 3 else 2
        minutes = -(-sum(map(int.__mul__, numbers, (86400, 3600, 60, 1)[first:])) // 60)
        if minutes <= _MOST_MINUTES:
            return 60 * minutes or None
    raise ValueError("MINUTES, MM:SS, HH:MM:SS, DAYS-HH, DAYS-HH:MM or DAYS-HH:MM:SS")


def mebibytes(text: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,9})(?:([kmgt])b?)?", text.lower(), re.ASCII)):
        raise ValueError("a whole number of megabytes, or one with K, M, G or T")
    return -(-(int(match[1]) << 10 * "kmgt".index(match[2] or "m")) // 1024)


def gpus(text: str) -> int:
    """A type, as in ``a100:2``, is for Slurm: the pool does not know its GPUs' models."""
    if (found := whole(text)) is None:
        raise ValueError("only a number on the embedded queue, which knows no types of GPU")
    return found


def gres(text: str) -> int:
    """Return the GPUs on each node."""
    if text.lower() == "none":
        return 0
    if not (match := re.fullmatch(r"(?:gres[:/])?gpu(?::(\d{1,6}))?", text, re.ASCII)):
        raise ValueError("only gpu or gpu:NUMBER on the embedded queue, which knows no types")
    return int(match[1] or 1)


def signal_number(text: str) -> int:
    name = "SIG" + text.upper().removeprefix("SIG")
    if not (found := whole(text, signal.SIGRTMAX) or signal.Signals.__members__.get(name)):
        raise ValueError("a signal's name or number")
    return int(found)


def early_signal(text: str) -> tuple[int, int, bool]:
    """Return the signal, its seconds before the limit, and whether it is for the script alone."""
    if match := re.fullmatch(r"(?:([RB]{1,2}):)?(\w+)(?:@(\d{1,5}))?", text, re.ASCII | re.I):
        return signal_number(match[2]), int(match[3] or 60), "B" in (match[1] or "").upper()
    raise ValueError("[B:]SIGNAL[@SECONDS]")


def dependencies(text: str) -> list[tuple[str, str]]:
    """Return each kind with a job's id, which ``singleton`` lacks."""
    found = []
    job = r"\d{1,18}(?:_\d{1,9})?"
    for item in text.lower().replace("_*", "").split(","):
        if item == "singleton":
            found.append((item, ""))
        elif re.fullmatch(job, item):
            found.append(("afterany", item))
        elif re.fullmatch(f"after(|ok|any|notok|corr)(:{job})+", item):
            kind, *jobs = item.split(":")
            found += [(kind, each) for each in jobs]
        else:
            raise ValueError(
                "singleton, or after, afterok, afterany, afternotok or aftercorr with :JOB, "
                "joined by commas"
            )
    return found


def moment(text: str, now: float | None = None) -> float:
    """Read ``--begin``. A time of day that has passed is tomorrow's."""
    from datetime import datetime, timedelta

    text, now = text.lower(), time.time() if now is None else now
    if match := re.fullmatch(rf"now(?:\+(\d{{1,9}}) ?(?:({'|'.join(_UNITS)})s?)?)?", text):
        return now + int(match[1] or 0) * _UNITS[match[2] or "second"]
    today = datetime.fromtimestamp(now).replace(hour=0, minute=0, second=0, microsecond=0)
    if text in ("today", "tomorrow"):
        return (today + timedelta(days=text == "tomorrow")).timestamp()
    text = f"{_HOURS[text]}:00" if text in _HOURS else text.replace(" ", "")
    days = ("%Y-%m-%d", "%m/%d/%y", "%m%d%y")
    clocks = ("%H:%M", "%H:%M:%S", "%I:%M%p", "%I:%M:%S%p", "%I%p")
    for form in (*days, *clocks, *(f"{day}T{clock}" for day in days[:2] for clock in clocks)):
        try:
            (found := datetime.strptime(text, form)).timestamp()  # which the year 1 lacks
        except ValueError:
            continue
        if form in clocks:
            found = datetime.combine(today, found.time())
            found += timedelta(days=found.timestamp() < now)
        return found.timestamp()
    raise ValueError("a time such as now+2hours, 16:00, tomorrow or 2030-01-20T12:34:00")


def exported(text: str) -> tuple[bool, list[str]]:
    """Return whether ``--export`` passes on everything, and each NAME or NAME=VALUE in it."""
    items = re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", text)
    named = [each for each in items if each.upper() not in ("ALL", "NONE", "NIL")]
    if not all(re.match(r"[A-Za-z_]\w*(=|$)", each, re.ASCII) for each in named):
        raise ValueError("ALL, NONE, or NAME and NAME=VALUE with commas between them")
    unquoted = [re.sub(r"""^(\w+=)(["'])(.*)\2$""", r"\1\3", each) for each in named]
    return "ALL" in map(str.upper, items), unquoted


def is_cyclic(text: str) -> bool:
    """Read ``--distribution``. Its later parts are about binding, which is off by default."""
    if not (match := re.fullmatch(r"(\*|block|cyclic)(:(\*|block|f?cyclic)){0,2}", text.lower())):
        raise ValueError("block or cyclic on the embedded queue")
    return match[1] == "cyclic"


def appends(text: str) -> bool:
    if text.lower() not in ("append", "truncate", "a", "t"):
        raise ValueError("append or truncate")
    return text.lower().startswith("a")
