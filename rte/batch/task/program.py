"""What a job runs: which kind of program it is, and its script as it was at submission."""

from __future__ import annotations

import os
import re
import shutil
import sys

from rte.base.errors import RteError, UsageError, quoted
from rte.base.model import App
from rte.base.record import Record
from rte.base.text import read_text
from rte.launcher.pls import programs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

MAX_SCRIPT_BYTES = 1 << 20  # it travels in the environment, for which Linux allows 2 MiB
NOT_FOUND, NOT_RUNNABLE = 127, 126

_SHELLS = ("sh", "bash", "dash", "ksh", "zsh", "csh", "tcsh", "fish")
_LAUNCHERS = ("mpirun", "mpiexec", "rte", "srun")
_OUR_INPUT = r"/dev/stdin|/(dev|proc/self)/fd/(?![12]$)\d+"  # as from a pipe, or <(...)
_SAVE_IT = "Save the text in a file, and name that."


class Program(Record):
    """The command is `interpreter`, `path` and `arguments`, one after the other."""

    interpreter: tuple[str, ...]  # with a source but none of these, it is rte's own Python
    path: str
    arguments: tuple[str, ...]
    once: bool = False  # not on every rank: it starts the ranks itself
    source: str | None = None
    code: Mapping[str, str] = {}  # see `rte.batch.task.snapshot`
    sbatch: Mapping[str, Any] | None = None  # on the embedded queue: see `rte.batch.sbatch.job`

    def argv(self) -> list[str]:
        return [*self.interpreter, self.path, *self.arguments]

    def reread(self) -> Program:
        """Return it with its script as that is now."""
        has_file = self.source is not None and os.path.isfile(self.path)
        return self.replace(source=_source(self.path)) if has_file else self


def sends_files(argv: Sequence[str]) -> bool:
    """Whether it is an mpirun that copies files to the hosts. It must run where those are."""
    is_mpirun = os.path.basename(argv[0]) in ("mpirun", "mpiexec", "rte")
    return is_mpirun and any(re.match("--?(ship|preload-)", word) for word in argv)


def capture(argv: Sequence[str], elsewhere: bool = False) -> Program:
    """With `elsewhere`, a program that is not on this host may yet be where the job runs."""
    if not argv or not argv[0]:
        raise UsageError("there is no program to submit.", "Try: rte submit -n 4 prog.py")
    if any("\0" in word for word in argv):
        raise UsageError("a word of the command holds a NUL.")
    if piped := next((word for word in argv if re.fullmatch(_OUR_INPUT, word)), None):
        raise UsageError(f"{piped} will have been closed by the time the job runs.", _SAVE_IT)
    program = _classify(tuple(argv), elsewhere)
    if ":" in program.arguments and not program.once:
        raise UsageError(
            "mpirun would take the lone ':' for the start of a second program.",
            remedy="For several programs, submit a shell script that calls mpirun.",
        )
    return program


def wrapped(command: str, argv: Sequence[str]) -> Program:
    """Return the script of ``--wrap``. It starts with a command, so that it has no directives."""
    if argv:
        raise UsageError(f"--wrap takes the whole command as one word; {quoted(argv[0])} is more.")
    return Program(("/bin/sh",), "wrap", (), True, f"#!/bin/sh\n:\n{command}\n")


def own_commands() -> str | None:
    """Return the directory of the ``mpirun`` that came with this copy of rte."""
    places = (sys.executable, os.path.realpath(sys.argv[0]), shutil.which("rte") or "")
    folders = map(os.path.dirname, places)
    return next((each for each in folders if os.path.isfile(f"{each}/rte")), None)


def missing_commands(search: str | None) -> str | None:
    """Return what to put in front of a PATH whose ``mpirun`` is another MPI's, or that has none."""
    ours, found = own_commands(), shutil.which("mpirun", path=search)
    if ours and found and os.path.realpath(found) == os.path.realpath(f"{ours}/mpirun"):
        return None
    return ours


def _classify(argv: tuple[str, ...], elsewhere: bool) -> Program:
    command, arguments = argv[0], argv[1:]
    name = os.path.basename(command)
    if name in _LAUNCHERS:
        return Program((), command, arguments, once=True)
    if command.endswith(".py"):
        path = command if os.path.exists(command) else shutil.which(command, os.R_OK)
    else:
        path = shutil.which(command) or (command if os.path.exists(command) else None)
    if path is None:
        if elsewhere and not name.endswith((".py", ".sh")):
            return Program((), command, arguments)
        raise RteError(
            f"the program {quoted(command)} was not found.", "Check its name and path.", NOT_FOUND
        )
    if name in _SHELLS or _is_python(name):
        return _behind_interpreter(argv)
    if name.endswith(".py"):
        return Program((), path, arguments, source=_source(path))

    start, runnable = _start_of(path), os.access(path, os.X_OK)
    if not os.path.getsize(path):
        raise RteError(f"the script {path!r} is empty.", status=NOT_RUNNABLE)
    if start.startswith(b"#!"):
        words = tuple(os.fsdecode(start[2:].partition(b"\n")[0]).split())
        names = list(map(os.path.basename, words))
        if (shell := any(each in _SHELLS for each in names)) or any(map(_is_python, names)):
            return Program(words, path, arguments, shell, _source(path))
        if b"\n#SBATCH" in _start_of(path, MAX_SCRIPT_BYTES).partition(b"\0")[0]:
            from rte.batch.sbatch.grammar import directives

            if any(directives(source := _source(path))):  # in any language, it runs once
                return Program(words, path, arguments, True, source)
    elif start and b"\0" not in start:
        return Program(
            ("bash" if shutil.which("bash") else "sh",), path, arguments, True, _source(path)
        )
    if not runnable:
        raise RteError(
            f"{quoted(path)} is neither a script nor a program that may be run.",
            remedy="Save a script as UTF-8; give a program its run bit with `chmod +x`.",
            status=NOT_RUNNABLE,
        )
    return Program((), command, arguments)


def _behind_interpreter(argv: tuple[str, ...]) -> Program:
    """Take ``python -u prog.py`` and ``bash -e job.sh`` like the files alone."""
    once = os.path.basename(argv[0]) in _SHELLS
    if argv[1:2] in ((), ("-",)) or (once and argv[1] == "-s"):
        raise UsageError(f"{argv[0]} would read its script from stdin; a job has none.", _SAVE_IT)
    index = _after_shell_options(argv) if once else (programs.find(App(argv)) or (0,))[0]
    if not 0 < index < len(argv) or not os.path.isfile(argv[index]):
        return Program((), argv[0], argv[1:], once)
    return Program(argv[:index], argv[index], argv[index + 1 :], once, _source(argv[index]))


def _after_shell_options(argv: tuple[str, ...]) -> int:
    """Pass the options that leave the next word a script, as ``-c`` would not."""
    index = 1
    while index < len(argv):
        if re.fullmatch("[-+][aeflnuvxCE]*[oO]", argv[index]):
            index += 2
        elif re.fullmatch("[-+][aeflnuvxCE]+|--(login|noprofile|norc|posix|)", argv[index]):
            index += 1
        else:
            break
    return index


def _is_python(name: str) -> bool:
    return bool(re.fullmatch(r"python[\d.]*", name))


def _start_of(path: str, size: int = 256) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(size).replace(b"\r", b"\n").removeprefix(b"\xef\xbb\xbf").lstrip()
    except OSError as error:
        raise RteError(f"cannot read {path!r}: {error.strerror}.", status=NOT_RUNNABLE) from None


def _source(path: str) -> str:
    if os.path.getsize(path) > MAX_SCRIPT_BYTES:
        raise RteError(
            f"the script {path!r} is over the limit of 1 MiB.",
            remedy="Move its bulk to a file or a module that it reads.",
        )
    # Where lines end in LF, a lone CR is the script's own, as in sed 's/^M//'.
    text = read_text(path, "script", newline="")
    return text.replace("\r\n" if "\n" in text else "\r", "\n")
