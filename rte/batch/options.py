"""The options of ``rte submit``: one table for the command line, ``#RTE`` lines and Python."""

from __future__ import annotations

import re
import signal

from rte.base import processes
from rte.base.errors import HostError, UsageError, closest, quoted, refuse_typographic_dash
from rte.base.model import MAX_RANKS
from rte.base.record import Record
from rte.base.text import whole
from rte.batch.model import LOCAL, MAX_TASKS, SLURM, Array, EarlySignal, read_spans

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

MAX_PRIORITY = 1_000_000
MAX_SECONDS = 10 * 365 * 86400
SCHEDULERS = {LOCAL: LOCAL, SLURM: SLURM, "pbs": "pbs", "lsf": "lsf", "gridengine": "gridengine"}
SCHEDULERS |= {"sge": "gridengine"}


class Option(Record):
    flags: str  # the spellings, with the usual one first
    value: str  # its name in the help; a switch has none
    field: str
    read: Callable[[str], object]  # its ValueError says what is wanted
    help: str
    repeats: bool = False


def _count(least: int, most: int = MAX_RANKS) -> Callable[[str], int]:
    def read(text: str) -> int:
        number = whole(text.strip(), most)
        if number is None or number < least:
            raise ValueError(f"a whole number from {least} to {most:,}")
        return number

    return read


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d{1,9})?) ?(?:([kmgt])(?:i?b)?)?", text.strip().lower())
    size = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or "m")) if match else 0
    if not 0 < size < 1 << 50:
        raise ValueError("a size such as 500M or 2G")
    return size


def duration(text: str) -> float:
    """Read Slurm's forms, in which a bare number is minutes, or numbers with units."""
    text, seconds = text.strip().lower(), 0.0
    piece = r"(\d{1,9}(?:\.\d{1,9})?) ?([dhms]) ?"
    if re.fullmatch(f"(?:{piece})+", text):
        units = {"d": 86400, "h": 3600, "m": 60, "s": 1}
        seconds = sum(float(number) * units[unit] for number, unit in re.findall(piece, text))
    elif re.fullmatch(r"(\d{1,9}-)?\d{1,9}(:\d{1,9}){0,2}", text):
        numbers = list(map(int, re.split("[-:]", text)))
        first = 0 if "-" in text else 1 if len(numbers) == 3 else 2
        seconds = sum(map(int.__mul__, numbers, (86400, 3600, 60, 1)[first:]))
    if not 0 < seconds <= MAX_SECONDS:
        raise ValueError("a time such as 90s, 30m, 2h, 1:30:00 or 2-12:00:00")
    return seconds


def read_array(text: str) -> Array:
    listed, percent, limit = text.strip().partition("%")
    if not (spans := read_spans(listed)) or (percent and not whole(limit)):
        raise ValueError(f"up to {MAX_TASKS:,} indexes, such as 1-100, 0-20:5, 1,4,9 or 1-100%10")
    return Array(spans, whole(limit))


def _priority(text: str) -> int:
    match = re.fullmatch(r"([+-]?)(\d{1,7})", text.strip(), re.ASCII)
    if not match or int(match[2]) > MAX_PRIORITY:
        raise ValueError(f"a whole number from -{MAX_PRIORITY:,} to {MAX_PRIORITY:,}")
    return int(match[0])


def _signal(text: str) -> EarlySignal:
    """As for Slurm, a bare number after the @ is seconds."""
    wanted = ValueError("a signal and how long before the time limit, such as USR1@60 or TERM@5m")
    name, at, lead = text.strip().upper().removeprefix("B:").partition("@")
    number = whole(name, signal.SIGRTMAX) or getattr(signal, f"SIG{name.removeprefix('SIG')}", 0)
    if "_" in name or number not in (*processes.ENDINGS, *processes.WARNINGS):
        raise wanted
    try:
        return EarlySignal(int(number), (whole(lead) or duration(lead)) if at else 60)
    except ValueError:
        raise wanted from None


def _hosts(text: str) -> tuple[str, ...]:
    from rte.launcher.rds.hostlist import parse_list

    try:
        entries = parse_list(text, "")
    except HostError:
        entries = []
    if not entries or any(e.slots or e.all_cores or e.user or e.name[0] == "+" for e in entries):
        raise ValueError("names of hosts, such as node1,node2 or node[1-4]")
    return tuple(entry.name for entry in entries)


def _text(text: str) -> str:
    if not text or "\0" in text:
        raise ValueError("some text")
    return text


def _line(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise ValueError("one line of text")
    return text.strip()


def _plain(text: str) -> str:
    if not re.fullmatch(r"\w[\w.,:@/+-]*", text, re.ASCII):
        raise ValueError("a name of letters, digits and . , : @ / + - _")
    return text


def _jobs(text: str) -> str:
    if not re.fullmatch(r"\w[\w.:\[\]-]*(,\w[\w.:\[\]-]*)*", text.strip(), re.ASCII):
        raise ValueError("the ids of jobs, with commas between them")
    return text.strip()


def _pattern(text: str) -> str:
    if "%" in re.sub("%[jAax%]", "", _text(text)):
        raise ValueError("a path in which % starts only %j, %a, %x or %%")
    return text


def _scheduler(text: str) -> str:
    if text.lower() not in SCHEDULERS:
        raise ValueError("local or slurm, or with --print also pbs, lsf or gridengine")
    return SCHEDULERS[text.lower()]


def _export(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*(\*|=[^\0]*)?", text, re.ASCII):
        raise ValueError("NAME, NAME=VALUE or PREFIX*")
    return text


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (equals and key.isidentifier() and value.isprintable()):
        raise ValueError("KEY=VALUE, on one line")
    return key, value


# fmt: off
JOB = (
    Option("-n -np --np --ranks", "N", "ranks", _count(1), "The number of ranks; 1 by default."),
    Option("--nodes", "N", "nodes", _count(1), "Spread them over exactly N hosts."),
    Option("--cpus-per-rank", "N", "cpus_per_rank", _count(1), "Slots for each rank."),
    Option("--gpus-per-rank", "N", "gpus_per_rank", _count(0), "GPUs for each rank."),
    Option("--mem-per-rank", "SIZE", "mem_per_rank", _size, "Memory for each rank, such as 2G."),
    Option("--host", "HOSTS", "hosts", _hosts, "Run only on these hosts.", repeats=True),
    Option("--exclude", "HOSTS", "exclude", _hosts, "Keep off these hosts.", repeats=True),
    Option("--time", "TIME", "time", duration, "The time limit, such as 90s, 2h or 1:30:00."),
    Option("--name", "NAME", "name", _text, "A name for listings; the program's by default."),
    Option("--output", "PATH", "output", _pattern,
           "The file for stdout and stderr. %j is the id, %a the index and %x the name."),
    Option("--array", "INDEXES", "array", read_array,
           "Run once for each RTE_ARRAY_INDEX. 1-100%10 runs ten at a time."),
    Option("--wrap", "COMMAND", "wrap", _text, "Run this line of shell as a Slurm script."),
    Option("-x", "NAME[=VALUE]", "exports", _export,
           "Give the job this variable on every host, even if it is a credential.", repeats=True),
    Option("--torch", "", "torch", bool, "Set RANK and the rest for torch.distributed."),
    Option("--ship", "", "ship", bool,
           "Copy the working directory to hosts that lack it, and fetch what the job writes."),
    Option("--live-code", "", "live_code", bool,
           "Import the project's modules as they are then, not as they are now."),
)
WHEN = (
    Option("--after", "JOB", "after", _jobs, "Start only once JOB has succeeded.", repeats=True),
    Option("--after-any", "JOB", "after_any", _jobs,
           "Start once JOB has ended, however it did.", repeats=True),
    Option("--after-failure", "JOB", "after_failure", _jobs,
           "Start only if JOB ends without success.", repeats=True),
    Option("--after-each", "JOB", "after_each", _jobs,
           "Start each task once JOB's task of the same index has succeeded.", repeats=True),
    Option("--hold", "", "hold", bool, "Wait for 'rte release'."),
    Option("--priority", "N", "priority", _priority, "A higher one starts first; 0 by default."),
    Option("--retries", "N", "retries", _count(0, 1000),
           "Run it again, up to N times, if it fails or is lost."),
    Option("--signal", "SIGNAL@SECONDS", "signal", _signal,
           "Warn it so long before its time limit, as with USR1@60."),
    Option("--requeues", "N", "requeues", _count(0, 1000),
           "Queue it again, up to N times, when its time is up."),
)
SITE = (
    Option("--on", "SCHEDULER", "on", _scheduler,
           "local (the default) or slurm; with --print also pbs, lsf or gridengine."),
    Option("--via", "HOST", "via", _line, "Submit to Slurm on this login host, over SSH."),
    Option("--partition", "NAME", "partition", _plain, "The scheduler's partition or queue."),
    Option("--account", "NAME", "account", _plain, "The account to charge."),
    Option("--directive", "TEXT", "directives", _line,
           "One more directive, as the scheduler spells it.", repeats=True),
    Option("--template", "FILE", "template", _text, "A jinja2 template to use in place of ours."),
    Option("--set", "KEY=VALUE", "settings", _setting, "A variable for it.", repeats=True),
)
COMMAND = (
    Option("--wait", "", "wait", bool, "Wait for the job, and exit with its status."),
    Option("--print", "", "print", bool, "Print the scheduler's script, and submit nothing."),
    Option("--json", "", "json", bool, "Print JSON."),
    Option("--help -h", "", "help", bool, "Print this."),
)
# fmt: on
SECTIONS = {"The job": JOB, "When it runs": WHEN, "Other schedulers": SITE, "This command": COMMAND}
BY_FLAG = {
    flag: each for group in SECTIONS.values() for each in group for flag in each.flags.split()
}

# What sbatch and others call our options. The nearest spelling would mislead: -N is not -n.
_ELSEWHERE = {
    theirs: ours
    for ours, spellings in {
        "-n": "--ntasks",
        "--nodes": "-N",
        "--cpus-per-rank": "-c --cpus-per-task",
        "--gpus-per-rank": "-G --gpus --gres --gpus-per-task",
        "--mem-per-rank": "--mem --mem-per-cpu",
        "--time": "-t --timeout --walltime",
        "--name": "-J --job-name",
        "--output": "-o -e --error",
        "--after": "-d --dependency",
        "--host": "-H -w --nodelist",
        "--priority": "--nice",
        "--array": "-a",
        "--partition": "-p -q --queue",
        "--account": "-A",
        "-x": "--export --env -v",
    }.items()
    for theirs in spellings.split()
}


def read(flag: str, text: str, values: dict[str, Any]) -> None:
    """Put an option's value among `values`, under its field."""
    option = BY_FLAG[flag]
    try:
        value = option.read(text)
    except ValueError as wanted:
        raise UsageError(f"{flag} takes {wanted}, not {quoted(text)}.") from None
    if option.repeats:
        more = value if option.read is _hosts and isinstance(value, tuple) else (value,)
        value = (*values.get(option.field, ()), *more)
    values[option.field] = value


def parse(words: Sequence[str], values: dict[str, Any]) -> list[str]:
    """Read options into `values`, up to the first other word. Return the words from there on."""
    rest = list(reversed(words))
    while rest and rest[-1].startswith("-"):
        if (word := rest.pop()) == "--":
            break
        flag, equals, text = re.sub(r"^(-np?)(?=\d)", r"\1=", word).partition("=")
        if flag not in BY_FLAG:
            raise _unknown(flag)
        option = BY_FLAG[flag]
        if option.value and not equals and not (rest and _may_be_value(rest[-1], flag)):
            raise UsageError(f"{flag} must be followed by {option.value}.", remedy=option.help)
        if not option.value and equals:
            raise UsageError(f"{flag} takes no value.")
        read(flag, text if equals else rest.pop() if option.value else "on", values)
    refuse_typographic_dash(rest[-1] if rest else "")
    return rest[::-1]


def _may_be_value(word: str, flag: str) -> bool:
    return word not in BY_FLAG or flag == "--directive"


def _unknown(flag: str) -> UsageError:
    meant = _ELSEWHERE.get(flag) or closest(flag.lower(), BY_FLAG)
    remedy = "'rte submit --help' lists them. For mpirun's flags, submit 'mpirun FLAGS PROGRAM'."
    return UsageError(
        f"there is no option {quoted(flag)}.", f"Did you mean {meant}?" if meant else remedy
    )
