"""Errors that a user can act on. The commands print them once, with no traceback."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable


class RteError(Exception):
    """A cause, the way out if there is one, and the command's exit status."""

    default_status = 1

    def __init__(self, message: str, remedy: str = "", status: int | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy
        self.status = self.default_status if status is None else status

    def __str__(self) -> str:
        return f"{self.message}\n  {self.remedy}" if self.remedy else self.message


class UsageError(RteError):
    """The command line or a parameter makes no sense."""

    default_status = 2


class HostError(RteError):
    """A hostfile, a rankfile, a host list or a scheduler's allocation cannot be used."""


class MappingError(RteError):
    """The ranks cannot be placed or bound as asked."""


def limit_remedy(reason: str) -> str:
    """Return the way out if `reason` quotes the system's words for a limit that was reached."""
    import errno
    import os

    remedies = {
        errno.EAGAIN: "The limit on processes has been reached: see `ulimit -u`.",
        errno.EMFILE: "Raise the limit on open files: see `ulimit -n`.",
        errno.EFBIG: "The limit on a file's size counts for memory too: see `ulimit -f`.",
        errno.ENOMEM: "Free some memory, or see `ulimit -v`.",
        errno.ENOSPC: "Make room, or write the output elsewhere.",
        errno.EDQUOT: "Make room, or write the output elsewhere.",
    }
    return next((text for code, text in remedies.items() if os.strerror(code) in reason), "")


def closest(word: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    """Return what a mistyped word probably stands for."""
    from difflib import get_close_matches

    return next(iter(get_close_matches(word[:100], list(known), 1, cutoff)), None)


def quoted(text: str) -> str:
    """Show a piece of bad input safely: control characters escaped, and never a screenful."""
    return repr(text if len(text) <= 60 else text[:57] + "...")
