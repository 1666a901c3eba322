"""Text that people type and read: small files, counts, tables, and lists such as ``0-3,8``."""

from __future__ import annotations

from rte.base.errors import RteError, UsageError
from rte.base.model import MAX_RANKS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

MAX_FILE_CHARACTERS = 64 << 20
MAX_CPU = 65_535
_MOST_RUNS = 32  # of the numbers in folded names of hosts


def read_text(path: str, kind: str, newline: str | None = None) -> str:
    """Return a file's text, by default with plain line ends. `kind` names the file in errors."""
    try:
        with open(path, encoding="utf-8", errors="surrogateescape", newline=newline) as file:
            text = file.read(MAX_FILE_CHARACTERS + 1)
    except OSError as error:
        raise RteError(f"cannot read the {kind} {path!r}: {error.strerror}.") from None
    if "\0" in text:
        raise RteError(f"the {kind} {path!r} is not plain text.", remedy="Save it as UTF-8.")
    if len(text) > MAX_FILE_CHARACTERS:
        raise RteError(f"the {kind} {path!r} is over the limit of 64 MiB.")
    return text.removeprefix("\ufeff")  # the codec utf-8-sig would cost each launch an import


def numbered(path: str, text: str) -> Iterable[tuple[str, str]]:
    """Yield the place and the stripped text of each line that is not blank."""
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.strip():
            yield f"{path}:{number}", line


def shell_words(line: str) -> list[str]:
    """Split a line with a shell's quoting and comments, but none of its expansions."""
    import io
    import shlex

    stream = io.StringIO(line)
    lexer = shlex.shlex(stream, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""  # shlex would also cut a word at a # inside it
    words = []
    try:
        while line[stream.tell() :].lstrip()[:1] not in ("", "#"):
            words.append(lexer.get_token() or "")
    except ValueError as error:
        raise UsageError(f"{error}.") from None
    return words


def whole(text: str, most: int = MAX_RANKS) -> int | None:
    """Return the number that plain digits spell, or None if it is anything else or over `most`."""
    if text.isascii() and text.isdigit() and len(text) < 19 and int(text) <= most:
        return int(text)
    return None


def cpu_list(text: str) -> list[int] | None:
    """Return the numbers of ``0-3,8`` in the order written, or None if it is no such list."""
    numbers: dict[int, None] = {}
    for piece in text.split(","):
        first, dash, last = piece.strip().partition("-")
        low, high = whole(first, MAX_CPU), whole(last if dash else first, MAX_CPU)
        if low is None or high is None or low > high:
            return None
        numbers.update(dict.fromkeys(range(low, high + 1)))
    return list(numbers)


def folded(numbers: Iterable[int]) -> str:
    """The reverse of `cpu_list`."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in runs)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the lines of a table, with its columns padded."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def host_list(names: Iterable[str], most: int) -> str:
    """Name up to `most` hosts one by one. More are folded as in ``node[01-16]``, then cut short."""
    distinct = list(dict.fromkeys(names))
    if len(distinct) <= most:
        return ", ".join(distinct)
    families: dict[tuple[str, int], list[str]] = {}
    for name in distinct:
        stem = name.rstrip("0123456789")
        families.setdefault((stem, len(name) - len(stem)), []).append(name)
    shown = [_family(*kind, members) for kind, members in families.items()]
    hidden = sum(map(len, list(families.values())[most:]))
    return ", ".join(shown[:most]) + (f" and {counted(hidden, 'more host')}" if hidden else "")


def _family(stem: str, digits: int, members: list[str]) -> str:
    if not members[1:]:
        return members[0]
    runs = folded(int(name[len(stem) :]) for name in members).split(",")
    padded = ("-".join(end.zfill(digits) for end in run.split("-")) for run in runs[:_MOST_RUNS])
    return f"{stem}[{','.join(padded)}{',...' * (len(runs) > _MOST_RUNS)}]"
