"""Find an app's directory and program on this host, and tell whether it can be forked."""

from __future__ import annotations

import os
import sys

from rte.errors import RteError
from rte.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

NOT_FOUND, NOT_RUNNABLE = 127, 126  # as a shell exits
_PLAIN_FLAGS = "bBOPqsu"  # not E, I or S, which would keep our sitecustomize out
_SHIP = "If the hosts share no file system, --ship copies your directory to them. "


class Program(Record):
    executable: str
    argv: tuple[str, ...]
    directory: str
    import_directory: str | None  # sys.path[0] to be, if this is a plain Python command line
    notice: str = ""


def find(app: Mapping[str, Any], env: Mapping[str, str], remote: bool) -> Program:
    directory = app["wdir"]
    if os.path.isdir(directory) and os.access(directory, os.X_OK):
        return _find_in(directory, app, env, remote)
    missing = RteError(
        f"the working directory {directory} does not exist or cannot be entered",
        remedy="Create it, or name another with --wdir. " + (_SHIP if remote else ""),
        status=NOT_FOUND,
    )
    if app["wdir_given"]:
        raise missing
    home = os.path.expanduser("~")  # as Open MPI does, but only for what needs no file from there
    try:
        program = _find_in(home if os.path.isdir(home) else "/", app, env, remote, here=False)
    except RteError:
        raise missing from None
    return program.replace(notice=f"{directory} cannot be entered, so ranks start at home")


def _find_in(
    directory: str, app: Mapping[str, Any], env: Mapping[str, str], remote: bool, here: bool = True
) -> Program:
    def locate(name: str, search: Sequence[str], mode: int) -> str:
        names = [name] if "/" in name else [os.path.join(entry, name) for entry in search]
        paths = {path: os.path.join(directory, path) for path in names if here or path[:1] == "/"}
        for path, full in paths.items():
            if os.access(full, mode) and (mode == os.R_OK or os.path.isfile(full)):
                return path
        for full in filter(os.path.exists, paths.values()):
            if os.path.isdir(full):
                raise RteError(f"{full} is a directory", "Name the program in it.", NOT_RUNNABLE)
            remedy = "Name a file that you may read and run; `chmod +x` gives it a run bit."
            raise RteError(f"{full} cannot be run", remedy, NOT_RUNNABLE)
        where = "" if name[:1] == "/" else f" in {directory}" + " or on PATH" * (len(paths) > 1)
        remedy = "Check its name and path. " + (_SHIP if remote else "")
        if "=" in name or " " in name:
            remedy += "No shell reads the command: set variables with -x, and keep its words apart."
        raise RteError(f"the program {name} was not found{where}", remedy, NOT_FOUND)

    name, *arguments = app["argv"]
    search = [*app["path"], *env.get("PATH", os.defpath).split(":")]
    if name.endswith(".py"):
        arguments.insert(0, locate(name, ["", *search], os.R_OK))
        name = executable = sys.executable
    elif app["own_python"]:
        name = executable = sys.executable
    else:
        executable = os.path.join(directory, locate(name, [*search, ""], os.X_OK))

    import_directory = None
    if os.path.samefile(executable, sys.executable) and (target := _python_target(arguments)):
        import_directory = directory
        if not target.startswith("-"):
            script = os.path.join(directory, locate(target, [""], os.R_OK))
            import_directory = os.path.dirname(os.path.realpath(script))
        name = executable  # Python finds its virtual environment from argv[0]
    return Program(executable, (name, *arguments), directory, import_directory)


def _python_target(arguments: Sequence[str]) -> str | None:
    """Return the script, "-m" or "-c"; or None if an option is not known to suit a fork server."""
    words = iter(arguments)
    for word in words:
        if not word.startswith("-"):
            return word
        option = word[1:].lstrip(_PLAIN_FLAGS)
        if option[:1] in ("m", "c"):
            return f"-{option[0]}" if option[1:] or next(words, None) else None
        if option in ("W", "X"):
            next(words, None)
        elif word == "-" or option[:1] not in ("", "W", "X"):
            return None
    return None
