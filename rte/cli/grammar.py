"""Splitting mpirun's words into flags and programs: ``FLAGS PROGRAM ARGS [: FLAGS PROGRAM ARGS]``.

General parsers cannot do this: long flags have one dash, some take two words, and all that follows
the program is the program's. It also spares each launch their import.
"""

from __future__ import annotations

from rte.base.errors import UsageError, closest, quoted, refuse_typographic_dash
from rte.base.params import is_off
from rte.base.record import Record
from rte.base.text import numbered, read_text, shell_words
from rte.cli.given import Flag, count
from rte.cli.options import BY_SPELLING, ELSEWHERE, IGNORED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from rte.cli.options import Option

COMMAND_LINE_ONLY = ("--app", "--queue", "--help", "--version", "--report-pid")

# The words of Open MPI 5's flags that take lists, and the flag that each stands for.
_LIST_WORDS = {
    "--display": {
        **dict.fromkeys(("map", "map-devel", "topo", "cpus"), "--display-map"),
        **dict.fromkeys(("allocation", "alloc"), "--display-allocation"),
        **dict.fromkeys(("bind", "binding", "bindings"), "--report-bindings"),
    },
    "--output": {
        **dict.fromkeys(("tag", "tag-detailed", "tag-fullname"), "--tag-output"),
        **dict.fromkeys(("merge", "merge-stderr-to-stdout"), "--merge-stderr-to-stdout"),
        **dict.fromkeys(("dir", "directory"), "--output-filename"),
        "timestamp": "--timestamp-output",
        "rank": "-l",
        "xml": "--xml",
    },
    "--runtime-options": {
        **dict.fromkeys(("recoverable", "notifyerrors"), "--enable-recovery"),
        "autorestart": "--continuous",
        "donotlaunch": "--dry-run",
        "aggregate-help": "--no-aggregate-help",
        **{
            word: f"--{word}"
            for word in (
                *("timeout", "spawn-timeout", "max-restarts", "report-child-jobs-separately"),
                *("show-progress", "report-state-on-timeout", "get-stack-traces", "continuous"),
                *("output-proctable", "stop-on-exec", "stop-in-init", "stop-in-app"),
            )
        },
    },
}


class Segment(Record):
    """What stands between two colons, or on one line of an app file."""

    flags: tuple[Flag, ...]
    argv: tuple[str, ...]


def split(words: Sequence[str]) -> list[Segment]:
    segments = []
    rest = list(reversed(words))
    while True:
        flags: list[Flag] = []
        while rest and rest[-1].startswith("-") and rest[-1] != "--":
            flags += _take_flag(rest)
        if rest and rest[-1] == "--":
            rest.pop()
        elif rest:
            refuse_typographic_dash(rest[-1])
        argv = []
        while rest and rest[-1] != ":":
            argv.append(rest.pop())
        segments.append(Segment(tuple(flags), tuple(argv)))
        if not rest:
            return segments
        rest.pop()


def _take_flag(rest: list[str]) -> Iterator[Flag]:
    typed, equals, attached = rest.pop().partition("=")
    spelling = typed[2:] if typed.startswith("--") else typed[1:]
    if (
        not equals
        and (stem := spelling.rstrip("0123456789")) in ("n", "np", "N")
        and stem != spelling
    ):
        typed, spelling, equals, attached = f"-{stem}", stem, "=", spelling[len(stem) :]
    option = BY_SPELLING.get(spelling)
    if option is None:
        raise _unknown(typed)
    if option.refused and not option.harmless:
        raise _refusal(option, typed)

    wanted = len(option.values.split())
    if equals and not wanted:
        raise UsageError(f"{typed} takes no value.")
    values = [attached] if equals else []
    while len(values) < wanted:
        if option.name in ("-genv", "-env") and values and "=" in values[0]:
            values = values[0].split("=", 1)
        elif rest and not (not values and _is_flag(rest[-1])):
            values.append(rest.pop())
        else:
            raise UsageError(f"{typed} must be followed by {option.values}.", remedy=option.help)
    if option.values == "N":  # now, so that '-n prog.py' is not taken for a job with no program
        is_range = option.name == "-n" and ":" in values[0]
        if not is_range:
            count(values[0], typed, least=0)
    yield from spelled_out(option.name, values, typed)


def _is_flag(word: str) -> bool:
    return word.startswith("-") and word.lstrip("-") in BY_SPELLING


def spelled_out(name: str, values: Sequence[str], typed: str) -> Iterator[Flag]:
    """Turn a use of any flag into the flags that it stands for, which may be none."""
    option = _named(name)
    if option.refused:
        if not option.harmless or values[0].lower() not in option.harmless:
            raise _refusal(option, " ".join([typed, *values]) if option.harmless else typed)
    elif option.means:
        name, *words = (word.format(*values) for word in option.means)
        yield Flag(_named(name), tuple(words), typed)
    elif option.name in _LIST_WORDS:
        for item in values[0].split(","):
            yield from _list_item(option, item, typed)
    elif option not in IGNORED:
        yield Flag(option, tuple(values), typed)


def _list_item(option: Option, item: str, typed: str) -> Iterator[Flag]:
    word, equals, value = item.partition("=")
    word = word.strip().lower()
    if option.name == "--output" and word in ("file", "filename") and value:
        stem = value.removesuffix(":nocopy").replace("%", "%%")
        yield Flag(_named("-outfile-pattern"), (f"{stem}.%r.out",), typed)
        yield Flag(_named("-errfile-pattern"), (f"{stem}.%r.err",), typed)
    elif option.name == "--runtime-options" and word == "error-nonzero-status":
        yield Flag(_named("--mca"), ("orte_abort_on_non_zero_status", value or "1"), typed)
    elif word not in _LIST_WORDS[option.name]:
        raise UsageError(f"{typed} does not take {quoted(item)}.", f"Use {option.help}")
    elif (meant := _named(_LIST_WORDS[option.name][word])).values:
        if not value:
            raise UsageError(f"in {typed}, {word} must be followed by ={meant.values}.")
        yield from spelled_out(meant.name, [value], typed)
    elif not is_off(value) or not equals:
        yield from spelled_out(meant.name, [], f"{typed} {word}" if meant.refused else typed)


def _refusal(option: Option, typed: str) -> UsageError:
    return UsageError(f"{typed} is not supported: {option.help}.")


def _named(name: str) -> Option:
    return BY_SPELLING[name.lstrip("-")]


def _unknown(typed: str) -> UsageError:
    meant = closest(typed.lstrip("-").lower(), (each for each in BY_SPELLING if len(each) > 1))
    remedy = "'mpirun --help' lists the flags; the program's own go after its name."
    if hint := ELSEWHERE.get(typed.lstrip("-").replace("_", "-")):
        remedy = hint
    elif meant:
        flags = BY_SPELLING[meant].flags.split()
        remedy = f"Did you mean {next(flag for flag in flags if flag.lstrip('-') == meant)}?"
    return UsageError(f"there is no flag {quoted(typed)}.", remedy)


def read_app_file(path: str) -> list[Segment]:
    """Read one program a line, with a shell's quoting but none of its expansions."""
    segments = []
    for where, line in joined_lines(path):
        try:
            words = shell_words(line)
            on_line = split(words[:-1] if words[-1:] == [":"] else words) if words else []
            if any(not segment.argv for segment in on_line):
                raise UsageError("the line names no program.")
            for flag in (flag for each in on_line for flag in each.flags):
                if flag.option.name in COMMAND_LINE_ONLY:
                    raise UsageError(f"{flag.typed} works only on the command line.")
        except UsageError as error:
            raise UsageError(f"{where}: {error.message}", error.remedy) from None
        segments += on_line
    if not segments:
        raise UsageError(f"the app file {path!r} names no program.")
    return segments


def joined_lines(path: str, kind: str = "app file") -> Iterator[tuple[str, str]]:
    """A line that ends in a backslash goes on in the next."""
    lines = iter(numbered(path, read_text(path, kind)))
    for where, line in lines:
        while line.endswith("\\") and not line.startswith("#"):
            line = f"{line[:-1]} {next(lines, (where, ''))[1]}"
        yield where, line
