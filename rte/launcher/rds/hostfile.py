"""Hostfiles, in Open MPI's syntax and Hydra's, and rankfiles."""

from __future__ import annotations

import re

from rte.base.errors import HostError, closest, quoted
from rte.base.model import MAX_RANKS
from rte.base.text import cpu_list, numbered, read_text, whole
from rte.launcher.rds import hostlist
from rte.launcher.rds.entry import Entry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

KEYWORDS = {
    **dict.fromkeys(("slots", "slot", "count", "cpu"), "slots"),
    **dict.fromkeys(("max_slots", "slots_max", "max_count", "count_max"), "max_slots"),
    **dict.fromkeys(("max_cpu", "cpu_max"), "max_slots"),
    **dict.fromkeys(("user", "username", "user_name"), "user"),
    "port": "port",
    "gpus": "gpus",
}
_MOST_GPUS = 1024
_COMMENT = re.compile(r"#[^\n]*|//[^\n]*|/\*.*?(\*/|\Z)", re.DOTALL)
_SPACED_COUNT = re.compile(r"(?<!:)(?: : ?|: )(?=\d)")
_RANK_LINE = re.compile(r"rank ?([^ =]+)=([^ =]+)(?: slots?=(.+))?", re.IGNORECASE)


def read_hostfile(path: str) -> list[Entry]:
    entries: list[Entry] = []
    for where, line in _lines(path, "hostfile"):
        host, *words = _SPACED_COUNT.sub(":", line, 1).split()
        found = hostlist.parse_item(host, where)
        if words:
            settled = _with_keywords(found[0], words)
            found = [settled.replace(name=entry.name) for entry in found]
        hostlist.extend(entries, found, where)
    if not entries:
        raise HostError(
            f"the hostfile {path!r} names no host.", remedy="Add a line such as: node1 slots=4"
        )
    return entries


def _with_keywords(entry: Entry, words: list[str]) -> Entry:
    where = entry.where
    for word in words:
        key, equals, value = word.partition("=")
        field = KEYWORDS.get(key.lower().replace("-", "_"))
        if not field or not equals:
            raise HostError(f"{where}: {quoted(word)} means nothing here.", _remedy(key, equals))
        if getattr(entry, field) is not None:
            raise HostError(f"{where}: {quoted(word)} gives the host's {field} a second time.")
        if field == "user":
            entry = entry.replace(user=hostlist.checked_user(value, where))
        elif field == "gpus":
            entry = entry.replace(gpus=_gpus(value, word, where))
        elif field != "port":
            entry = entry.replace(**{field: hostlist.checked_count(value, word, where)})
        elif port := whole(value, 65535):
            entry = entry.replace(port=port)
        else:
            raise HostError(f"{where}: the port in {quoted(word)} must be from 1 to 65535.")
    if entry.max_slots is None:
        return entry
    if entry.slots is None:
        return entry.replace(slots=entry.max_slots)
    if entry.max_slots < entry.slots:
        raise HostError(f"{where}: max_slots={entry.max_slots} is below slots={entry.slots}.")
    return entry


def _gpus(value: str, word: str, where: str) -> tuple[str, ...]:
    """A number is a count. With a comma or a dash, the numbers are those of the devices."""
    if (count := whole(value, _MOST_GPUS)) is not None:
        return tuple(map(str, range(count)))
    if value.isdigit() or (numbers := cpu_list(value.removesuffix(","))) is None:
        raise HostError(
            f"{where}: {quoted(word)} names no GPUs.",
            remedy="Write a count, as in gpus=4, or which ones, as in gpus=0,2 or gpus=2-3.",
        )
    return tuple(map(str, numbers))


def _remedy(key: str, equals: str) -> str:
    if key.isdigit():
        return f"Write slots={key}."
    if meant := closest(key.lower(), KEYWORDS):
        return f"Did you mean {KEYWORDS[meant]}=...?"
    if not equals:
        return "Put each host on a line of its own, and start comments with #."
    return "A host may be followed by slots=, max_slots=, gpus=, user= and port=."


def read_rankfile(path: str) -> dict[int, tuple[Entry, str | None]]:
    """Return each rank's host, and what follows its ``slot=``."""
    pins: dict[int, tuple[Entry, str | None]] = {}
    for where, line in _lines(path, "rankfile"):
        match = _RANK_LINE.fullmatch(line)
        rank = whole(match[1], MAX_RANKS - 1) if match else None
        hosts = hostlist.parse_item(match[2], where) if match else []
        if not match or rank is None or len(hosts) > 1 or hosts[0].hydra or hosts[0].name == "+e":
            raise HostError(
                f"{where}: {quoted(line)} does not place a rank.",
                remedy="Write it like: rank 0=node1 slot=0-3",
            )
        if rank in pins:
            raise HostError(f"{where}: rank {rank} was already placed at {pins[rank][0].where}.")
        pins[rank] = hosts[0], match[3]
    if not pins:
        raise HostError(f"the rankfile {path!r} places no rank.")
    return pins


def _lines(path: str, kind: str) -> Iterable[tuple[str, str]]:
    """Yield each line's place and words: no comments, single spaces, and none around ``=``."""
    text = read_text(path, kind)

    def blank(comment: re.Match[str]) -> str:
        if comment[1] == "":
            line = text.count("\n", 0, comment.start()) + 1
            raise HostError(f"{path}:{line}: the comment that starts here has no */.")
        return " " + "\n" * comment[0].count("\n")

    for where, line in numbered(path, _COMMENT.sub(blank, text)):
        yield where, " ".join(line.split()).replace(" =", "=").replace("= ", "=")
